add_device_test(transfers DEVICES roce ib)

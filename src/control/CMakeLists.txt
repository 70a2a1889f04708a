add_part(control subnet util)
clear_padding(*.c)

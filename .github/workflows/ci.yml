name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  action:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          options: --device ib
          export: "true"
      - run: sudo apt-get install -y ibverbs-utils
      - run: ibv_devinfo -d any_ib0

name: Set up anyverbs
description: Give a Linux job an RDMA device, with no card, kernel module or privileged container.
inputs:
  options:
    description: >-
      Options as for `anyverbs run`, such as `--device ib`. They apply to every later step.
    default: ""
  export:
    description: >-
      Whether later steps have the device by themselves. If false, they start programs through
      `anyverbs run`.
    default: "true"
runs:
  using: composite
  steps:
    - name: Build and install anyverbs
      shell: bash
      env:
        OPTIONS: ${{ inputs.options }}
        EXPORT: ${{ inputs.export }}
      run: '"$GITHUB_ACTION_PATH/packaging/github-action"'
branding:
  icon: zap
  color: blue

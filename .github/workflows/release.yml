# Pushing the tag vVERSION makes a draft release. docs/install.md lists its files.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version
        run: test "v$(cargo pkgid -p pvelink | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - name: The lab needs user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # Built once, so that every platform carries the same bytes.
  node:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add x86_64-unknown-linux-musl
      - run: cargo build --locked -p pvelink-node --profile node --target x86_64-unknown-linux-musl
      - uses: actions/upload-artifact@v4
        with:
          name: node
          path: target/x86_64-unknown-linux-musl/node/pvelink-node

  build:
    needs: node
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: node
          path: ${{ runner.temp }}
      - run: cargo xtask dist
        env:
          PVELINK_NODE_PROGRAM: ${{ runner.temp }}/pvelink-node
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: |
            target/dist/*.tar.gz
            target/dist/*.deb
            target/dist/*.zip

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: target/dist
      - name: Write the manifest and the checksums
        run: cargo xtask dist sums
      - name: The files work
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          cargo xtask dist try
      # The registries take a detached signature in binary form, from an RSA key.
      - name: Sign the checksums
        env:
          KEY: ${{ secrets.GPG_PRIVATE_KEY }}
          PASSPHRASE: ${{ secrets.GPG_PASSPHRASE }}
        run: |
          printenv KEY | gpg --batch --import
          for sums in target/dist/*_SHA256SUMS; do
            printenv PASSPHRASE | gpg --batch --pinentry-mode loopback --passphrase-fd 0 --detach-sign "$sums"
          done
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}

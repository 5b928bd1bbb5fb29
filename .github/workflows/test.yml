name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --component clippy,rustfmt
      - run: .ci/run
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: targets
          path: target/dotnet-targets/6/Controlled

  windows:
    needs: linux
    runs-on: windows-2022
    timeout-minutes: 15
    steps:
      - uses: actions/setup-dotnet@v4
        with:
          dotnet-version: 10.0.x
      - uses: actions/download-artifact@v4
      - name: Launch and attach in every mode
        run: |
          $PSNativeCommandUseErrorActionPreference = $true
          Expand-Archive (Get-Item dist/*.zip) unpacked
          $clrscope = (Get-Item unpacked/*/clrscope.exe).FullName
          function Assert-Method($file, $name, $field, $least, $most) {
            $report = & $clrscope report $file --json | ConvertFrom-Json
            $value = ($report.methods | Where-Object name -eq $name).$field
            if (-not ($value -ge $least -and $value -le $most)) { throw "${file}: $field of $name is $value" }
          }
          foreach ($mode in 'sampling', 'timeline', 'tracing', 'line-by-line') {
            $options = @('--mode', $mode) + $(if ($mode -in 'tracing', 'line-by-line') { '--exclude', 'Work.*' })
            & $clrscope record @options --use-api -o "$mode.csnap" '--' dotnet targets/Controlled.dll first:300 start first:1000 calls:12
            Assert-Method "$mode.csnap" Jobs.First total 800 1250
            if ($mode -in 'tracing', 'line-by-line') { Assert-Method "$mode.csnap" Jobs.Leaf calls 12 12 }
            $target = Start-Process dotnet targets/Controlled.dll, minute -PassThru -NoNewWindow
            & $clrscope record @options -p $target.Id -d 3s -o "attached-$mode.csnap"
            if ($target.HasExited) { throw "the target did not survive $mode" }
            Stop-Process $target
            Assert-Method "attached-$mode.csnap" Jobs.First total 1500 4000
          }

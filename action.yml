name: steadyenv audit
description: Finds the bugs of the Kubernetes operator in a repository, and marks their lines of code.
branding: {icon: search, color: blue}

inputs:
  directory:
    description: The root of the operator's project.
    default: .
  shard:
    description: This job's part of the cases, such as 2/4.
    default: ""
  flags:
    description: Further flags of `steadyenv audit`, one on each line.
    default: ""
  artifact:
    description: The name of the artifact that holds the report. Each job of a workflow needs its own.
    default: steadyenv-audit

runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with: {go-version: stable, cache: false}
    - uses: actions/cache@v5
      with:
        path: |
          ${{ runner.temp }}/steadyenv-cache
          ~/.cache/go-build
          ~/go/pkg/mod
        key: steadyenv-${{ runner.os }}-${{ hashFiles('**/go.sum') }}
        restore-keys: steadyenv-${{ runner.os }}-
    - shell: bash
      env:
        AUDIT_DIRECTORY: ${{ inputs.directory }}
        AUDIT_SHARD: ${{ inputs.shard }}
        AUDIT_FLAGS: ${{ inputs.flags }}
        STEADYENV_CACHE: ${{ runner.temp }}/steadyenv-cache
      run: |
        go build -C "$GITHUB_ACTION_PATH" -o "$RUNNER_TEMP/steadyenv" ./cmd/steadyenv
        mapfile -t flags < <(printf '%s\n' "$AUDIT_FLAGS" | tr -d '\r' | grep .)
        report="$RUNNER_TEMP/steadyenv-report"
        "$RUNNER_TEMP/steadyenv" audit --github --html "$report" --json "$report/report.json" --junit "$report/junit.xml" \
          --shard="$AUDIT_SHARD" "${flags[@]}" "$AUDIT_DIRECTORY"
    - uses: actions/upload-artifact@v6
      if: always()
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/steadyenv-report

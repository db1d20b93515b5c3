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
    description: Further flags of `steadyenv audit`, one on each line with its value, such as `--max-trials 50`. Quotes are not removed.
    default: ""
  artifact:
    description: The name of the artifact that holds the report. Each job of a workflow needs its own.
    default: steadyenv-audit
  go-version:
    description: The version of Go that builds steadyenv and the operator. It must be 1.25 or later.
    default: stable

runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: ${{ inputs.go-version }}
        cache: false

    # A cache is never saved twice under one key. Another Go or another agent recompiles everything, so the key has both.
    - id: builds
      name: Describe the cache
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        agent=$(find go.sum internal/run/agent -type f | sort | xargs cat | cksum | tr ' ' -)
        {
          echo "prefix=steadyenv-$RUNNER_OS-$RUNNER_ARCH-$(go env GOVERSION)-"
          echo "agent=$agent"
          printf '%s\n' 'paths<<END' "$RUNNER_TEMP/steadyenv-cache" "$(go env GOCACHE)" "$(go env GOMODCACHE)" END
        } >>"$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.builds.outputs.paths }}
        key: ${{ steps.builds.outputs.prefix }}${{ steps.builds.outputs.agent }}-${{ hashFiles('**/go.sum') }}
        restore-keys: ${{ steps.builds.outputs.prefix }}

    - id: audit
      name: Audit the operator
      shell: bash
      env:
        AUDIT_DIRECTORY: ${{ inputs.directory }}
        AUDIT_SHARD: ${{ inputs.shard }}
        AUDIT_FLAGS: ${{ inputs.flags }}
        STEADYENV_CACHE: ${{ runner.temp }}/steadyenv-cache
      run: |
        GOWORK=off go build -C "$GITHUB_ACTION_PATH" -mod=readonly -o "$RUNNER_TEMP/steadyenv" ./cmd/steadyenv
        flags=()
        while read -r line; do
          if [[ $line =~ ^(--[a-z-]+)[[:blank:]]+(.*)$ ]]; then
            flags+=("${BASH_REMATCH[1]}=${BASH_REMATCH[2]}")
          elif [[ $line ]]; then
            flags+=("$line")
          fi
        done <<<"${AUDIT_FLAGS//$'\r'/}"
        report="$RUNNER_TEMP/steadyenv-report"
        status=0
        "$RUNNER_TEMP/steadyenv" audit "$AUDIT_DIRECTORY" --github --html "$report" --json "$report/report.json" --junit "$report/junit.xml" \
          ${AUDIT_SHARD:+"--shard=$AUDIT_SHARD"} "${flags[@]}" || status=$?
        echo "status=$status" >>"$GITHUB_OUTPUT"
        exit "$status"

    # Findings fail the job, and actions/cache saves nothing for a failed job. An audit without a verdict may have built nothing.
    - uses: actions/cache/save@v5
      if: always() && steps.cache.outputs.cache-hit != 'true' && contains(fromJSON('["0", "1"]'), steps.audit.outputs.status)
      with:
        path: ${{ steps.builds.outputs.paths }}
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - uses: actions/upload-artifact@v6
      if: always()
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/steadyenv-report

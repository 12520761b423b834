#!/bin/sh
# Submits a job script at most once, and prints the job's id.
# The record is made before qsub runs, so an attempt that is cut short leaves a trace.
set -eu

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

[ $# -ge 1 ] || fail "usage: submit.sh JOB_SCRIPT [QSUB_OPTION]..."
[ -f "$1" ] || fail "$1 is not a file. Nothing was submitted."
record_shown=$1.submission
job=./$(basename -- "$1")
CDPATH='' cd -- "$(dirname -- "$1")"
shift
record=$job.submission

if [ -s "$record/id" ]; then
    fail "Submitted before, as $(cat "$record/id"). Nothing more was submitted."
elif [ -e "$record" ]; then
    fail "An earlier attempt left no id, so a job may exist. See $record_shown, and look for the job with qselect."
fi
if grep -n '{{[A-Z_]*}}' "$job" >&2; then
    fail "Fill in or delete the lines above. Nothing was submitted."
fi
bash -n "$job" || fail "Correct the script's syntax. Nothing was submitted."
command -v qsub >/dev/null || fail "qsub is not on the PATH. Nothing was submitted."

mkdir "$record" || fail "Cannot record the attempt in $record_shown. Nothing was submitted."
date >"$record/began"
qsub "$@" "$job" >"$record/id" 2>"$record/errors" || true
cat "$record/errors" >&2
[ -s "$record/id" ] || fail "qsub gave no id. If it clearly refused the job, correct that and remove $record_shown." \
    "Otherwise a job may exist: look for it with qselect, and do not submit again."
cat "$record/id"

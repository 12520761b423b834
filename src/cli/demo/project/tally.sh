#!/bin/sh
# Prints each distinct line of a file with its count, the most frequent first.
uniq -c "$1" | sort -rn

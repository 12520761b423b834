#!/bin/sh
# Prints each distinct line of a file with its count, the most frequent first.
sort "$1" | uniq -c | sort -rn

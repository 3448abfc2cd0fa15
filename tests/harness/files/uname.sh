#!/bin/sh
# This wraps uname and replaces the kernel release with the test host's fake release.
answer=$(/usr/lib/lab/uname "$@") || exit
printf '%s\n' "$answer" | sed "s|$(/usr/lib/lab/uname -r)|$(cat /usr/lib/lab/osrelease)|"

#!/bin/bash
# This script fakes Apple's and NVIDIA's programs, selected by $0. Each fake accepts only the documented arguments of
# the real program. Packages, .xip and .dmg files are tar archives here.
set -euo pipefail
state=/var/lib/stand-in
name=$(basename "$0")
echo "$name $*" >>$state/calls

case "$name $*" in
    "system_profiler SPDisplaysDataType")
        printf '    %s\n' "Chipset Model: Intel HD Graphics 4000" "Vendor: Intel" "Device ID: 0x0166" "" \
            "Chipset Model: NVIDIA GeForce GT 650M" "Vendor: NVIDIA (0x10de)" "Device ID: 0x0fd5"
        ;;
    "installer -pkg "*" -target /") tar -xf "$2" -C / --no-overwrite-dir ;;
    "nvram nvda_drv") printf 'nvda_drv\t%s\n' "$(cat $state/nvda_drv)" && test -e $state/nvda_drv ;;
    "nvram nvda_drv="*) echo "${1#*=}" >$state/nvda_drv ;;
    "kextstat ") [ ! -e $state/restarted ] || echo "147 0 0xa8000 com.nvidia.web.GeForceWeb (10.3.1)" ;;
    "xip --expand "*) tar -xf "$2" ;;
    "xcode-select --print-path") cat $state/developer ;;
    "xcode-select --switch "*) test -d "$2" && echo "$2" >$state/developer ;;
    "xcodebuild -license check") test -e $state/licence ;;
    "xcodebuild -license accept") touch $state/licence ;;
    "hdiutil attach -readonly -nobrowse -mountpoint "*) mount -t tmpfs volume "$5" && tar -xf "$6" -C "$5" ;;
    "hdiutil detach -force "*) umount "$3" ;;
    "CUDAMacOSXInstaller --accept-eula --no-window")
        cp -R "$(dirname "$0")"/payload/* /
        [ ! -e $state/power-cut ] || { rm $state/power-cut && kill -KILL "$(ps -o ppid= $PPID | tr -d ' ')"; }
        ;;
    "nvcc -o "*) test -e $state/licence -a -d "$DEVELOPER_DIR" -a -f "${*: -1}" && cp "$0" "$2" ;;
    "deviceQuery " | "cuda-smi ") test -e $state/restarted && echo "Result = PASS" ;;
    *) echo "The stand-in does not know: $name $*" >&2 && exit 64 ;;
esac

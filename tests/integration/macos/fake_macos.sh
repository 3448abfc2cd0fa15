#!/bin/bash
# This script makes a Debian host appear as macOS High Sierra, with every download that the example requires.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
downloads=/Users/user1/Downloads

put() { mkdir -p "$(dirname "$1")" && cat >"$1"; }
program() { install -D "$here/apple.sh" "$1"; }
plist() { # FILE KEY VALUE...
    { echo '<plist version="1.0"><dict>' && printf '<key>%s</key><string>%s</string>' "${@:2}" && echo '</dict></plist>'; } | put "$1"
}
pack() { tar -czf "$downloads/$1" -- * && cd "$(mktemp -d)"; }

mkdir -p /Applications /var/lib/stand-in $downloads
install -m 666 /dev/null /var/lib/stand-in/calls
plist /System/Library/CoreServices/SystemVersion.plist ProductVersion 10.13.5 ProductBuildVersion 17F77
for name in system_profiler installer nvram kextstat xip xcode-select hdiutil; do program /usr/sbin/$name; done
ln -s /usr/bin/python3 /usr/local/bin/python3.6
cd "$(mktemp -d)"

driver=387.10.10.10.35.106
plist Library/Extensions/GeForceWeb.kext/Contents/Info.plist CFBundleGetInfoString "GeForceWeb 10.32.0 $driver"
pack WebDriver-$driver.pkg

plist Xcode.app/Contents/version.plist CFBundleShortVersionString 9.2
program Xcode.app/Contents/Developer/usr/bin/xcodebuild
pack Xcode_9.2.xip

installer=CUDAMacOSXInstaller.app/Contents/MacOS
toolkit=$installer/payload/Developer/NVIDIA/CUDA-9.1
program $installer/CUDAMacOSXInstaller
program $toolkit/bin/nvcc
put $toolkit/samples/1_Utilities/deviceQuery/deviceQuery.cpp </dev/null
mkdir -p $toolkit/{include,lib} $installer/payload/Library/Frameworks/CUDA.framework
pack cuda_9.1.128_mac.dmg

printf '#define CUDNN_%s\n' "MAJOR 7" "MINOR 0" "PATCHLEVEL 5" | put cuda/include/cudnn.h
put cuda/lib/libcudnn.7.dylib </dev/null
ln -s libcudnn.7.dylib cuda/lib/libcudnn.dylib
pack cudnn-9.1-osx-x64-v7-ga.tgz

# A fake PyTorch: it records its build settings, and has a submodule whose repository does not exist.
git init --quiet /srv/pytorch
cd /srv/pytorch
put setup.py <<'END'
import os, pathlib, setuptools, shutil
has_cuda = shutil.which("nvcc") and os.path.exists(os.environ["CUDNN_LIB_DIR"] + "/libcudnn.dylib")
built = {"cuda": has_cuda and os.environ["CUDA_HOME"][-3:], "arch_list": os.environ["TORCH_CUDA_ARCH_LIST"]}
pathlib.Path("torch/version.py").write_text("".join(f"{name} = {value!r}\n" for name, value in built.items()))
setuptools.setup(name="torch", version="0.5.0a0", packages=["torch"])
END
put torch/__init__.py <<'END'
import subprocess
from . import version

class Tensor(list):
    def __mul__(self, factor): return Tensor(each * factor for each in self)
    def sum(self): return Tensor([sum(self)])
    def item(self): return self[0]

def ones(count, device):
    subprocess.run(["/opt/gpufleet/bin/deviceQuery"], check=True, stdout=subprocess.DEVNULL)
    return Tensor([1] * count)
END
git config --file .gitmodules submodule.third_party/nervanagpu.path third_party/nervanagpu
git config --file .gitmodules submodule.third_party/nervanagpu.url /srv/gone
git add .
git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,third_party/nervanagpu
git -c user.name=test -c user.email=test@example.org commit --quiet --message "Stand in"
git tag stand-in

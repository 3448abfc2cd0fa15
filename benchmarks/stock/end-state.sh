#!/bin/bash
# Print the user-visible state of the reference site. Run it as root; equivalent hosts give the same output.
set -euo pipefail
for home in /home/user*; do
    user=${home##*/}
    echo "$user: $(getent passwd "$user" | cut -d: -f7) $(id -Gn "$user") $(cut -d' ' -f1,2 "$home/.ssh/authorized_keys")"
    find "$home/Projects" "$home/Datasets" ! -name .gpufleet.json -printf '%p %u %y\n' | sort
    find "$home/Projects" -type f ! -name .gpufleet.json ! -name .env -print0 | sort -z | xargs -0 sha256sum
done
runuser -l user1 -c '
    set -e
    for env in numeric:numpy science:scipy notebook:pandas,sklearn,matplotlib,jupyterlab; do
        (module load "${env%:*}"; python -c "import sys, ${env#*:}; print(sys.version_info[:2])")
    done
    module load tensorflow/25.02-tf2-py3_nv_container pytorch/25.02-py3
    for image in "$TF_IMAGE" "$IMAGE"; do singularity run "$image" true; done
    docker info --format "{{.ServerVersion}} {{.LoggingDriver}}"
    docker compose --project-directory Projects/DeepLearningTemplate/repo config --services
    sinfo --noheader
    srun hostname
    nodeset -e "a[1-2]"
    ls /usr/local/bin/gpu-* /usr/local/bin/ngc-login /usr/local/bin/gpufleet-workspace
'
systemctl is-active gpufleet-x11.socket

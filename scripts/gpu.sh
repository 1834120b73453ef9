#!/usr/bin/env bash
# Train the bundled model further from a checkout, with only its dependencies and no network.
#
#     scripts/gpu.sh PACK [options of `forno train`, such as --minutes 9 --compile]
#
# PACK is a directory with the parts that pack.py wrote. The run is PACK/run: call again to resume.
set -euo pipefail
pack=$1 here=$(dirname "$0")
export PYTHONPATH="$here/../src${PYTHONPATH:+:$PYTHONPATH}"
forno() { python -m forno "$@"; }
export -f forno
[ -e "$pack/unpacked" ] || { cat "$pack"/pack.* | tar -xzm -C "$pack" && touch "$pack/unpacked"; }
"$here/prepare_pizzas.sh" "$pack/data" "$pack"
forno train "$pack"/{pizzagan64,pizzagan320,food101-pizza} --preset polish --init bundled \
    --backbones "$pack/backbones" --out "$pack/run" "${@:2}"

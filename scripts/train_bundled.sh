#!/usr/bin/env bash
# Retrain the bundled view regressor and pizza model, on a CPU or a GPU. Run it again to resume.
#
#     scripts/train_bundled.sh DATA WORK
#
# DATA is as for prepare_pizzas.sh. Needs `pip install -e '.[render]'`.
set -euo pipefail
work=$2 here=$(dirname "$0")
"$here/prepare_pizzas.sh" "$1" "$work"

forno render --count 4100 --size 96 --out "$work/renders"
[ -e "$work/views.safetensors" ] ||
    forno train-view "$work/renders" --photos "$work/published" --kimg 130 \
        --out "$work/views.safetensors"

options=(--view-model "$work/views.safetensors" --width 192)
sets=("$work"/{pizzagan64,pizzagan320,food101-pizza})
forno train "$work/pizzagan64" "${options[@]}" --batch 12 --kimg 48 --out "$work/small"
forno train "${sets[@]}" "${options[@]}" --init "$work/small" --preset long --batch 12 \
    --kimg 244 --out "$work/large"
forno train "${sets[@]}" "${options[@]}" --init "$work/large" --preset polish --batch 24 \
    --kimg 98 --out "$work/polished"
forno train "${sets[@]}" "${options[@]}" --init "$work/polished" --preset finish --batch 24 \
    --kimg 41 --out "$work/finished"

cp "$work/views.safetensors" "$here/../src/forno/bundled/pizza-views.safetensors"
cp "$work/finished/model.safetensors" "$here/../src/forno/bundled/pizza.safetensors"

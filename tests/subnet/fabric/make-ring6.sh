#!/bin/bash
# Prints the path records between six adapters on a ring of six switches, as OpenSM's LASH routing
# assigns them on a simulated fabric. ring6-lash.txt is this script's output, unedited, from
# Debian 12's opensm 3.3.23, ibsim-utils 0.10 and infiniband-diags 44.0:
#
#     unshare -rn ./make-ring6.sh > ring6-lash.txt
set -eu
PATH=$PATH:/usr/sbin
scratch=$(mktemp -d)
started=()
trap 'disown -a; kill -KILL "${started[@]}"; rm -rf "$scratch"' EXIT
cd "$scratch"
export OSM_TMP_DIR=$scratch OSM_CACHE_DIR=$scratch SIM_HOST=H0

for i in 0 1 2 3 4 5; do
	printf 'Hca 1 "H%d"\n[1] "S%d"[1]\n\n' $i $i
	printf 'Switch 4 "S%d"\n[1] "H%d"[1]\n[2] "S%d"[3]\n[3] "S%d"[2]\n\n' \
		$i $i $(((i + 1) % 6)) $(((i + 5) % 6))
done > ring.net

ibsim --start --no-console ring.net > ibsim.log 2>&1 &
started+=($!)
until grep -q 'sim:ctl' /proc/net/unix; do sleep 0.1; done
ibsim-run opensm --routing_engine lash --qos --debug 2 --log_file opensm.log > opensm.out 2>&1 &
started+=($!)
until grep -qs 'SUBNET UP' opensm.log; do sleep 0.1; done

# A query for all paths at once comes back cut short on ibsim.
lids=$(for i in 0 1 2 3 4 5; do SIM_HOST=H$i ibsim-run ibstat | sed -n 's/.*Base lid: //p'; done)
for source in $lids; do
	for destination in $lids; do
		ibsim-run saquery -p --src-to-dst "$source:$destination"
	done
done

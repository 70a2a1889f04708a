# shellcheck shell=bash
# Subnets by name and from files, through `anyverbs path`.
. "$SOURCE/tests/support/script.sh"

ring=$SOURCE/tests/subnet/fabric/ring6-lash.txt
lids=(1 5 8 10 11 12)

gives_the_records_of_the_ring() {
	local from to
	for from in "${lids[@]}"; do
		for to in "${lids[@]}"; do
			anyverbs path --subnet "$1" "$from" "$to"
		done
	done | cmp - "$ring"
}

the_output_of_opensm_loads_and_comes_back_byte_for_byte() {
	[ "$(sed -n 's/^\s*sl\.\.*//p' "$ring" | sort -u | xargs)" = '0x0 0x1 0x2' ]
	gives_the_records_of_the_ring "$ring"
}

a_file_reads_the_same_however_it_was_saved() {
	{ printf '\xef\xbb\xbf# a ring\n\n' && cat "$ring" "$ring"; } |
		sed 's/\t/  /g; s/$/ \r/; s/slid/SLID/; s/dlid\(\.*\)10/dlid\10xA/' | head -c -2 >saved.txt
	gives_the_records_of_the_ring saved.txt
}

a_node_may_be_named_by_gid() {
	run path anyverbs path --subnet "$ring" fe80::10:1 fe80::10:5
	expect path 'dlid\.+8$'
	run path anyverbs path --subnet torus:4x4x4 1 fe80::2a7:b500:0:34
	expect path 'dlid\.+52$'
	expect path 'sl\.+0x5$'
	refused path anyverbs path --subnet "$ring" 1 2
	expect path 'has no path from 1 to 2'
	refused path anyverbs path --subnet torus:6 1 fe80::2a7:b500:0:7
	expect path 'has no path'
}

a_damaged_file_is_refused_with_its_line() {
	sed "$1" "$ring" >damaged.txt
	refused load anyverbs run --subnet damaged.txt true
	expect load "damaged.txt:$2"
}

a_wrong_subnet_is_refused() {
	refused load anyverbs run --subnet "$1" true
	expect load "$2"
}

endless_input_is_refused_at_once() {
	refused path anyverbs path --subnet /dev/zero 1 2
	expect path '/dev/zero:1: this is not a line'
}

check the_output_of_opensm_loads_and_comes_back_byte_for_byte
check a_file_reads_the_same_however_it_was_saved
check a_node_may_be_named_by_gid
check a_damaged_file_is_refused_with_its_line '29s/0x0/0x10/' '29: sl is "0x10", but must be a number from 0 to 15'
check a_damaged_file_is_refused_with_its_line '22s/5/-5/' '22: dlid is "-5"'
check a_damaged_file_is_refused_with_its_line '22s/5/49152/' '22: dlid is "49152"'
check a_damaged_file_is_refused_with_its_line '20s/::/:/' '20: dgid is "fe80:10:3"'
check a_damaged_file_is_refused_with_its_line '21s/10:1/10:9/' "18: .* LID 1 the GID fe80::10:9, but line 1's"
check a_damaged_file_is_refused_with_its_line '30s/0x84/0x80/' "18: this record's mtu"
check a_damaged_file_is_refused_with_its_line '28q' '18: this record has no sl'
check a_damaged_file_is_refused_with_its_line '18d' '18: the record has service_id twice'
check a_damaged_file_is_refused_with_its_line '25s/tclass/\x1bc/' '25: "\?c\.+0x0" is not a field'
check a_damaged_file_is_refused_with_its_line '20s/10:3/10:1/;22s/5/1/;29s/0x0/0x3/' "18: .* SL 3, but line 1's gives SL 0"
check a_damaged_file_is_refused_with_its_line '1d' '1: expected "PathRecord dump:"'
check a_damaged_file_is_refused_with_its_line 'd' '1: there are no records'
for name in torus: torus:0 torus:4x torus:2x2x2x2 torus:-1 torus:65542 torus:64x64x12; do
	check a_wrong_subnet_is_refused $name 'is not a torus'
done
check a_wrong_subnet_is_refused ring 'cannot open ring: No such file'
check a_wrong_subnet_is_refused /dev/null 'must be a regular file'
check endless_input_is_refused_at_once

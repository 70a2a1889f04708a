# shellcheck shell=bash disable=SC2016
# `anyverbs run` and `anyverbs env`, as a user sees them.
. "$SOURCE/tests/support/script.sh"

the_command_keeps_its_process_and_exit_status() {
	start shell anyverbs run sh -c 'echo "pid $$"; exit 7'
	finish shell 7
	expect shell "^pid ${pids[shell]}$"
}

options_end_where_the_command_begins() {
	run shell anyverbs run --device ib sh -c 'echo "$ANYVERBS_DEVICE $0 $1"' --device --help
	expect shell '^ib --device --help$'
	run shell anyverbs run -- echo --version again
	expect shell '^--version again$'
}

a_missing_command_gives_the_status_of_a_shell() {
	start missing anyverbs run no-such-program
	finish missing 127
	expect missing 'cannot run no-such-program: No such file'
}

bad_usage_names_the_cause() {
	refused option anyverbs run --device token-ring true
	expect option '--device is "token-ring", but must be roce'
	refused variable env ANYVERBS_DEVICE=token-ring anyverbs run true
	expect variable 'ANYVERBS_DEVICE is "token-ring", but must be roce'
	refused nothing anyverbs run
	expect nothing 'name the command to run'
	refused unknown anyverbs ib_write_bw
	expect unknown '"ib_write_bw" is not a command'
}

the_users_own_variables_are_kept_and_nesting_adds_nothing() {
	local print=(printenv LD_PRELOAD LD_LIBRARY_PATH ASAN_OPTIONS)
	local own=(env LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/opt/lib ASAN_OPTIONS=detect_leaks=0)
	run once "${own[@]}" anyverbs run "${print[@]}"
	expect once '^libm.so.6'
	expect once '/lib/anyverbs/links:/opt/lib$'
	expect once '^verify_asan_link_order=0:detect_leaks=0$'
	run twice "${own[@]}" anyverbs run anyverbs run "${print[@]}"
	cmp once.log twice.log
}

env_gives_a_shell_what_run_gives_a_program() {
	local awkward="LD_LIBRARY_PATH=/it's \$(here)"
	run direct env "$awkward" anyverbs run --device ib sh -c 'env | sort'
	run evaluated env "$awkward" sh -c 'eval "$(anyverbs env --device ib)"; env | sort'
	cmp direct.log evaluated.log
}

devices_describes_every_kind_or_the_chosen_one() {
	run all anyverbs devices
	expect all '^any_roce0 \(--device roce\)$'
	expect all '^  gid 1 +10.77.0.1 on eth0$'
	expect all '^any_ib0 '
	run one anyverbs devices --device ib
	expect one '^  lid +[1-9]'
	expect_no one any_roce0
	run options anyverbs devices --profile rxe --capture devices.pcap
	expect options '^any_ib0 '
}

a_command_parted_from_its_libraries_says_so() {
	install -D "$BUILD/bin/anyverbs" alone/bin/anyverbs
	refused alone alone/bin/anyverbs run true
	expect alone 'cannot read /tmp/alone/lib/anyverbs/'
}

# libfabric needs librdmacm, and ours would not link beside the system's libibverbs.
a_program_can_be_built_under_run() {
	echo 'int fi_version(), ibv_fork_init(); int main() { return !fi_version() + ibv_fork_init(); }' \
		>built.c
	run build anyverbs run sh -c 'cc -o built built.c -libverbs -l:libfabric.so.1 && ./built'
}

a_program_with_addresssanitizer_finds_the_device() {
	cat >sanitized.c <<-END
		#include <infiniband/verbs.h>
		#include <unistd.h>
		int main(void)
		{
			struct ibv_device **list = ibv_get_device_list(NULL);
			int failed = ibv_close_device(ibv_open_device(*list)) || access(list[0]->ibdev_path, R_OK);
			ibv_free_device_list(list);
			return failed;
		}
	END
	run build cc -fsanitize=address -o sanitized sanitized.c -libverbs
	run sanitized anyverbs run ./sanitized
}

help_lists_commands_and_options() {
	run help anyverbs --help
	expect help '^ +run +Run a program'
	run help anyverbs run --help
	expect help '--device=KIND'
	run version anyverbs --version
	expect version '^anyverbs [0-9]+\.[0-9]+'
}

check the_command_keeps_its_process_and_exit_status
check options_end_where_the_command_begins
check a_missing_command_gives_the_status_of_a_shell
check bad_usage_names_the_cause
check the_users_own_variables_are_kept_and_nesting_adds_nothing
check env_gives_a_shell_what_run_gives_a_program
check help_lists_commands_and_options
check devices_describes_every_kind_or_the_chosen_one
check a_command_parted_from_its_libraries_says_so
check a_program_can_be_built_under_run
# A program can have only one sanitizer's runtime.
[ -n "${SANITIZED:-}" ] || check a_program_with_addresssanitizer_finds_the_device

# shellcheck shell=bash
# What a user installs must work by itself, with the checkout and the build gone.
. "$SOURCE/tests/support/script.sh"

make_packages() {
	cpack --config "$BUILD/CPackConfig.cmake" -B /tmp/packages >cpack.log 2>&1
}

# Into a root of its own. That leaves out the package's one script, which only calls ldconfig.
install_deb() {
	mkdir -p root/var/lib/dpkg
	dpkg --root=/tmp/root --force-not-root --log=/dev/null --unpack packages/*.deb >dpkg.log 2>&1
	dpkg-deb --field packages/*.deb Depends >depends.log
	expect depends libisal2
}

unpack_tarball() {
	mkdir 'my tools'
	tar -xf packages/*.tar.gz -C 'my tools' --strip-components=1
}

install_from_clone() {
	git -c safe.directory='*' clone --quiet "file://$SOURCE" clone
	# Unoptimised, and built where the action will build, to save time.
	CMAKE_BUILD_TYPE=Debug make -C clone install PREFIX=/tmp/first BUILD=/tmp/runner/anyverbs-build \
		>make.log 2>&1
	mv first moved
}

the_action_gives_later_steps_the_device() {
	local variables
	RUNNER_TEMP=/tmp/runner GITHUB_PATH=/tmp/path GITHUB_ENV=/tmp/variables EXPORT=true \
		OPTIONS='--device "ib"' clone/packaging/github-action >action.log 2>&1
	mapfile -t variables <variables
	run step env "${variables[@]}" ibv_devinfo -d any_ib0
	run step "$(<path)/anyverbs" --version
}

hide_checkout() {
	rm -rf clone runner
	cp -r "$SOURCE/tests/support/bin" helpers
	PATH=/tmp/helpers:/usr/bin:/usr/sbin:/bin:/sbin
	mount -t tmpfs tmpfs "$BUILD"
	mount -t tmpfs tmpfs "$SOURCE"
}

runs_perftest() {
	local PATH=$1/bin:$PATH
	pair 18515 ib_write_bw -F -n 100
	expect client 'Device +: any_roce0'
	expect client '^ 65536 +100 '
	run view anyverbs run cat /sys/class/infiniband/any_roce0/ports/1/state
	expect view ACTIVE
}

shadows_no_system_library() {
	find root/usr -name 'lib*.so*' ! -name 'libanyverbs*' ! -path '*/lib/anyverbs/*' >shadows.log
	expect_no shadows .
}

a_project_finds_it_with_cmake_and_pkg_config() {
	run configure cmake -G Ninja -S moved/share/doc/anyverbs/examples -B project \
		-DCMAKE_PREFIX_PATH=/tmp/moved
	run build cmake --build project
	run test ctest --test-dir project --no-tests=error --output-on-failure
	run version "$(PKG_CONFIG_PATH=/tmp/moved/lib/pkgconfig pkg-config --variable=anyverbs anyverbs)" \
		--version
	expect version "^anyverbs $(PKG_CONFIG_PATH=/tmp/moved/lib/pkgconfig pkg-config --modversion anyverbs)$"
}

a_program_links_the_lnet_library_by_either_file() {
	mkdir lnet
	cat >lnet/main.c <<-END
		#include <anyverbs/lnet.h>
		int main(void) { lnet_nid_t nid; return lnet_nid_parse("10.0.0.1@o2ib", &nid); }
	END
	cat >lnet/CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.22)
		project(user C)
		find_package(anyverbs REQUIRED)
		add_executable(user main.c)
		target_link_libraries(user anyverbs::lnet)
	END
	run cmake sh -c 'cmake -G Ninja -S lnet -B user -DCMAKE_PREFIX_PATH=/tmp/moved &&
		cmake --build user && user/user'
	# shellcheck disable=SC2016
	PKG_CONFIG_PATH=/tmp/moved/lib/pkgconfig LD_LIBRARY_PATH=/tmp/moved/lib run pkg-config \
		sh -c 'cc -o user/other lnet/main.c $(pkg-config --cflags --libs anyverbs-lnet) && user/other'
}

the_manual_has_every_command_and_option() {
	local anyverbs=root/usr/bin/anyverbs word
	sed 's/\\-/-/g' root/usr/share/man/man1/anyverbs.1 >manual.log
	for word in $($anyverbs --help | sed -n 's/^  \([a-z][a-z-]*\)  .*/\1/p') \
		$($anyverbs run --help | sed -n 's/^      \(--[a-z-]*\).*/\1/p' | grep -v usage); do
		grep -qF -- "\\fB$word\\fR" manual.log || fail "man/anyverbs.1.scd lacks *$word*"
	done
}

# completes EXPECTED WORD...
completes() {
	local COMP_WORDS=(anyverbs "${@:2}") COMP_CWORD=$(($# - 1)) COMPREPLY
	# shellcheck source=packaging/completion.bash
	. root/usr/share/bash-completion/completions/anyverbs
	_anyverbs root/usr/bin/anyverbs || true
	[ "${COMPREPLY[*]}" = "$1" ] || fail "completed to: ${COMPREPLY[*]}"
}

check make_packages
check install_deb
check unpack_tarball
prefixes=(/tmp/root/usr '/tmp/my tools')
if [ -e "$SOURCE/.git" ]; then
	check install_from_clone
	check the_action_gives_later_steps_the_device
	prefixes+=(/tmp/moved)
else
	cp -a 'my tools' moved
fi
check hide_checkout
for prefix in "${prefixes[@]}"; do
	check runs_perftest "$prefix"
done
check shadows_no_system_library
check a_project_finds_it_with_cmake_and_pkg_config
check a_program_links_the_lnet_library_by_either_file
check the_manual_has_every_command_and_option
check completes run ru
check completes --device run --verbose --dev
check completes roce run --device r
check completes ib env --device = i

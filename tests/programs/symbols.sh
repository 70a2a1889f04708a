# shellcheck shell=bash
# A program that imports a symbol which we lack does not even start.
. "$SOURCE/tests/support/script.sh"

real=${CONDA:+$CONDA/lib}
real=${real:-$(pkg-config --variable=libdir libibverbs)}

# What a program linked today can import: the public symbols, each at its default version.
exports() {
	nm -D --defined-only "$1" | awk '$3 ~ /@@/ && $3 !~ /PRIVATE/ { print $3 }' | sort
}

has_every_symbol_of_the_real() {
	comm -23 <(exports "$real/$1") <(exports "$BUILD/lib/anyverbs/$1") >missing.log
	[ -n "$(exports "$real/$1")" ] || fail "$real/$1 exports nothing"
	expect_no missing .
}

for library in libibverbs.so.1 librdmacm.so.1 libefa.so.1 libmlx5.so.1 libibumad.so.3; do
	check has_every_symbol_of_the_real $library
done

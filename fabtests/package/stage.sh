# shellcheck shell=bash disable=SC2154
# The stages of fabtests/run, whose variables and functions this uses, on what users install.

tarball=$root/build/tarball
version=$(sed -n 's/^AC_INIT(\[weft\], \[\(.*\)\])/\1/p' "$root/configure.ac")

# Prints "NAME Takes: ... Default: ..." for each setting in the input, which names each first.
settings_in() {
	awk '/^(# )?FI_WEFT_[A-Z_]+(: String)?$/ { name = $0; gsub(/^# |:.*/, "", name); text = ""; next }
		{ text = text " " $0 }
		name && match(text, /Takes: .* Default: .*\.$/) { print name, substr(text, RSTART); name = "" }' |
		sort
}

manual_agrees_with_fi_info() {
	local listing page
	listing=$(FI_PROVIDER_PATH=$plain/prov/.libs fi_info -e | grep -a -A1 '^# FI_WEFT_') || return
	page=$(sed -n '/^\.SH RUNTIME PARAMETERS/,/^\.S/p' "$plain/man/fi_weft.7" |
		sed -E '/^\./d; s/\\f[BR]|\\%//g; s/\\-/-/g'"; s/\\\\\(aq/'/g")
	(($(settings_in <<<"$listing" | wc -l) == $(grep -c '^# FI_WEFT_' <<<"$listing"))) &&
		diff <(settings_in <<<"$listing") <(settings_in <<<"$page")
}

manual_is_well_formed() {
	local warnings
	warnings=$(groff -man -Tutf8 -ww -z "$plain/man/fi_weft.7" "$root"/man/*.1 2>&1) || warnings+=failed
	echo "$warnings"
	[[ ! $warnings ]]
}

stage_manual() {
	build plain
	check manual-settings manual_agrees_with_fi_info
	check manual-roff manual_is_well_formed
}

# Unpacks the tarball in build/tarball/source, unless just that is there already.
unpack_tarball() {
	local archive=$tarball/weft-$version.tar.gz contents
	configure_build tarball
	make_build tarball dist
	contents=$(tar -xOf "$archive" | sha256sum)
	[[ $(cat "$tarball/contents" 2>/dev/null) != "$contents" ]] || return 0
	rm -rf "$tarball/source"
	mkdir "$tarball/source"
	tar -xf "$archive" -C "$tarball/source" --strip-components=1
	echo "$contents" >"$tarball/contents"
}

# What its util/quickstart would build. The optimiser is not what this tries.
make_tarball() {
	unpack_tarball
	CFLAGS=-O0 bash -ec 'source "$0"; configure_build demo; make_build demo' "$tarball/source/util/common.sh"
}

files_under() {
	find "$1" ! -type d -printf '%P\n' | sort
}

installs_the_documented_files() {
	make -C "$tarball/source/build/demo" -s install prefix="$1" &&
		diff <(files_under "$1") <(sed -n '/^## What is installed/,$s/^| `\([^`]*\)`.*/\1/p' docs/install.md | sort)
}

uninstalls() {
	make -C "$tarball/source/build/demo" -s uninstall prefix="$1" && ! files_under "$1" | grep .
}

# The command finds the plugin beside it.
installed_command_works() {
	[[ $("$1/bin/weft" --version) == *"$version"* ]] && FI_WEFT_IFACE=lo "$1/bin/weft" check
}

stage_tarball() {
	local prefix
	build tarball
	mpi_prepare openmpi4
	prefix=$(mktemp -d)
	check tarball-demo timeout 120 "$tarball/source/util/quickstart" demo
	check tarball-install installs_the_documented_files "$prefix"
	check tarball-check installed_command_works "$prefix"
	mpi_weft_folder=$prefix/bin check tarball-mpi mpi_example openmpi4 shm ring send_eager \
		"the token came back from 4 ranks as 6"
	check tarball-uninstall uninstalls "$prefix"
	rm -rf "$prefix"
}

stage_distcheck() {
	configure_build tarball
	step_deadline=$build_deadline check distcheck make -C "$tarball" -j"$(nproc)" distcheck
}

package_is_where_libfabric_looks() {
	dpkg-deb --fsys-tarfile "$1" | tar -t | grep -x "\.$(pkg-config --variable=libdir libfabric)/libfabric/libweft-fi.so"
}

# Leaves the package in build/package.
stage_debian() {
	local folder=$root/build/package package
	install_packages build-essential debhelper lintian
	unpack_tarball
	rm -rf "$folder"
	mkdir -p "$folder"
	tar -xf "$tarball/weft-$version.tar.gz" -C "$folder"
	package=$folder/weft_${version}_$(dpkg --print-architecture)
	step_deadline=$build_deadline check debian env -C "$folder/weft-$version" dpkg-buildpackage --no-sign
	check debian-plugin package_is_where_libfabric_looks "$package.deb"
	check debian-lintian lintian --fail-on error,warning "$package.changes"
}

make_clang() {
	install_packages clang
	configure_build clang --enable-werror CC=clang
	make_build clang check TESTS=
}

stage_clang() {
	build clang
	suite clang-unit "$root/build/clang/fabtests/unit/unit-tests"
	suite clang-shm env WEFT_TEST_LINK=shm "$root/build/clang/fabtests/api/api-tests"
}

make_headers2() {
	local library
	grep -qs 'define FI_MAJOR_VERSION 2' "${LIBFABRIC2_INCLUDE:-}/rdma/fabric.h" ||
		die "set LIBFABRIC2_INCLUDE to the include folder of libfabric 2.x, or of its source"
	library=$(conda_prefix libfabric2 libfabric=2.6)/lib
	configure_build headers2 --enable-werror FABRIC_CFLAGS="-I$LIBFABRIC2_INCLUDE" \
		FABRIC_LIBS="-Wl,$library/libfabric.so.1,-rpath,$library"
	make_build headers2
}

# The suite that is built against the system's headers loads that plugin.
stage_headers2() {
	build plain headers2
	suite headers2 env WEFT_TEST_LINK=shm FI_PROVIDER_PATH="$root/build/headers2/prov/.libs" \
		"$plain/fabtests/api/api-tests"
}

make_aarch64() {
	"$root/fabtests/package/aarch64" build
}

stage_aarch64() {
	local emulate=("$root/fabtests/package/aarch64" run) tests=$root/build/aarch64/fabtests/unit
	build aarch64
	# qemu-user has no set_robust_list(2), so there a lock dies with its holder.
	but_tests=av_shared/outlives_a_process_that_is_killed_anywhere suite aarch64-unit "${emulate[@]}" "$tests/unit-tests"
	suite aarch64-waiting "${emulate[@]}" "$tests/waiting-tests"
}

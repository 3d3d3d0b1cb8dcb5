# shellcheck shell=bash disable=SC2154
# The MPI stages of fabtests/run, whose variables and functions this uses.

mpi_launch=$root/fabtests/mpi/launch
declare -A mpi_prefix

# Installs a library, and builds the tests and the examples with it in build/mpi/LIBRARY.
mpi_prepare() {
	local library=$1 folder=$root/build/mpi/$1 example compile
	[[ ! ${mpi_prefix[$library]:-} ]] || return 0
	mkdir -p "$folder"
	case $library in
	openmpi4)
		install_packages openmpi-bin libopenmpi-dev
		# Under these names, whichever MPI is the system's default.
		mkdir -p "$folder/bin"
		ln -sf "$(command -v mpirun.openmpi || command -v mpirun)" "$folder/bin/mpirun"
		ln -sf "$(command -v mpicc.openmpi || command -v mpicc)" "$folder/bin/mpicc"
		mpi_prefix[$library]=$folder
		;;
	openmpi5) mpi_prefix[$library]=$(mpi_conda_prefix openmpi) ;;
	mpich) mpi_prefix[$library]=$(mpi_conda_prefix mpich) ;;
	esac
	compile=(env OMPI_CC=gcc MPICH_CC=gcc "${mpi_prefix[$library]}/bin/mpicc" -O1 -g -std=gnu11
		-Wall -Wextra -Wshadow -Werror "-Wl,-rpath,${mpi_prefix[$library]}/lib")
	"${compile[@]}" -D_GNU_SOURCE -I"$root/include" -pthread "$root"/fabtests/mpi/*.c \
		-Wl,--export-dynamic-symbol=fi_fabric -o "$folder/mpi-tests"
	for example in ring tickets; do
		"${compile[@]}" "$root/examples/$example.c" -o "$folder/$example"
	done
}

# mpi_command LIBRARY LINK RANKS[/HOSTS] PROGRAM [CASE...]: sets command, which launches that.
mpi_command() {
	command=(env PATH="${mpi_weft_folder:-$plain/util}:${mpi_prefix[$1]}/bin:$PATH")
	[[ $2 != none ]] || command+=(FI_PROVIDER_PATH="$plain/prov/.libs")
	command+=("$mpi_launch" "$1" "$2" "$3" "$root/build/mpi/$1/$4" "${@:5}")
}

# mpi_cases LIBRARY LINK RANKS[/HOSTS] [CASE...]
mpi_cases() {
	local command
	mpi_command "$1" "$2" "$3" mpi-tests "${@:4}"
	check "$1-$2-${3/\//on}" env WEFT_TEST_AMO=1 "${command[@]}"
}

# mpi_pulled check|vm_check LIBRARY LINK RANKS
mpi_pulled() {
	"$1" "$2-$3-pulled" env PATH="$plain/util:${mpi_prefix[$2]}/bin:$PATH" \
		"$root/fabtests/mpi/pulled" "$plain" "$2" "$3" "$4" "$root/build/mpi/$2/mpi-tests"
}

# mpi_answers check|vm_check LIBRARY LINK RANKS[/HOSTS]: with nothing but what weft run chooses.
mpi_answers() {
	local command
	mpi_command "$2" "$3" "$4" mpi-tests answer
	"$1" "$2-$3-answers${script:+-script}" env WEFT_TEST_SCRIPT="${script:-}" "${command[@]}"
}

# mpi_is_checked LIBRARY
mpi_is_checked() {
	local folder=${mpi_prefix[$1]}/bin
	PATH=$folder:$PATH FI_WEFT_LINKS=self "$plain/util/weft" check |
		grep -F "($folder/mpirun) would use weft under"
}

# mpi_example LIBRARY LINK EXAMPLE COUNTER OUTPUT
mpi_example() {
	local command output status=0
	mpi_command "$1" "$2" 4 "$3"
	output=$(WEFT_TEST_COUNTER=$4 "${command[@]}") || status=1
	echo "$output"
	((status == 0)) && grep -qxF "$5" <<<"$output"
}

mpi_on_host() {
	local library=$1 link atomics=atomic_message
	build plain
	mpi_prepare "$library"
	for link in shm tcp; do
		if [[ $library == openmpi4 ]]; then
			mpi_cases "$library" "$link" 4
			# Between hosts it has no dynamic window for a program with threads.
			[[ $link == shm && ! ${WEFT_TEST_FULL:-} ]] ||
				mpi_cases "$library" "$link" 4/4 epoch window_loop
			mpi_cases "$library" "$link" 8/2 threads
			atomics=send_eager
		else
			mpi_cases "$library" "$link" "4$([[ $link == shm ]] || echo /4)"
			[[ $link == tcp && ! ${WEFT_TEST_FULL:-} ]] || mpi_cases "$library" "$link" 8 threads
		fi
	done
	mpi_answers check "$library" shm 2
	mpi_answers check "$library" tcp 4/2
	script=yes mpi_answers check "$library" tcp 2/2
	check "$library-check" mpi_is_checked "$library"
	[[ $library != mpich ]] || mpi_pulled check mpich tcp 4
	[[ $library != openmpi4 ]] || only_in_full mpi_pulled check openmpi4 tcp 4
	check "$library-ring" mpi_example "$library" tcp ring send_eager \
		"the token came back from 4 ranks as 6"
	check "$library-unasked" mpi_example "$library" none ring - "the token came back from 4 ranks as 6"
	check "$library-tickets" mpi_example "$library" shm tickets "$atomics" \
		"100 tickets were drawn, and their numbers add up to 4950"
}

# Open MPI's own OpenSHMEM has no way to libfabric.
oshmem_is_told() {
	local program=$root/build/mpi/openmpi4/shmem_tickets
	oshcc "$root/examples/shmem_tickets.c" -o "$program" &&
		"$plain/util/weft" run --dry-run oshrun -n 2 "$program" 2>&1 | grep "go by UCX and not by weft"
}

stage_mpi() {
	mpi_on_host openmpi4
	check openmpi4-oshmem oshmem_is_told
	have_micromamba "MPICH and Open MPI 5" || return 0
	mpi_on_host mpich
	mpi_on_host openmpi5
}

# Loans are never recalled, so that every case can demand atomics on the NIC.
stage_mpi_rc() {
	local library libraries=(openmpi4) command
	build plain
	! have_micromamba MPICH || libraries+=(mpich)
	for library in "${libraries[@]}"; do
		mpi_prepare "$library"
		mpi_command "$library" rc 2 mpi-tests
		vm_check "$library-rc" env WEFT_TEST_AMO=1 FI_WEFT_ATOMICS=nic "${command[@]}"
	done
	mpi_answers vm_check openmpi4 rc 2/2
	mpi_pulled vm_check "${libraries[-1]}" rc 2
	[[ ${WEFT_TEST_FULL:-} && ${mpi_prefix[mpich]:-} ]] || return 0
	mpi_pulled vm_check openmpi4 rc 2
	mpi_answers vm_check mpich rc 2
	mpi_command mpich rc 4 ring
	vm_check mpich-two-nics "$root/fabtests/mpi/two-nics" "${command[@]}"
}

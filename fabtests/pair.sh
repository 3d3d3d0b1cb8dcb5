# shellcheck shell=bash
# Runs another project's server and client over weft. For fabtests/run and fabtests/upstream.

pair_timeout=${pair_timeout:-300}
declare -A pair_pids=()

# In the VM, a process for each nap would take a CPU from the programs under test.
nap() {
	[[ ${silent_pipe:-} ]] || exec {silent_pipe}<> <(:)
	read -rt 0.1 -u "$silent_pipe" || true
}

port_is_taken() {
	[[ $(ss -Hltn "sport = $1") ]]
}

end_pair() {
	((${#pair_pids[@]})) || return 0
	kill "${pair_pids[@]}" 2>/dev/null || true
	wait "${pair_pids[@]}" || true
	pair_pids=()
}

# start_side FOLDER SIDE COMMAND...: timeout passes a signal on to all that the command forks.
start_side() {
	FI_WEFT_STATS=$1/$2.json timeout -k 5 "$pair_timeout" "${@:3}" >"$1/$2.log" 2>&1 &
	pair_pids[$2]=$!
}

# The socket must be the server's own, so that no client calls a stranger who holds the port.
await_server() {
	local parent=${pair_pids[server]} child=
	while kill -0 "$parent" 2>/dev/null; do
		read -r child _ 2>/dev/null <"/proc/$parent/task/$parent/children" || true
		[[ ! $child || $(ss -Hltnp) != *"pid=$child,"* ]] || return 0
		nap
	done
}

# Returns at the first side that fails. One that bash has already reaped keeps its status.
await_sides() {
	local side status
	while ((${#pair_pids[@]})); do
		for side in "${!pair_pids[@]}"; do
			! kill -0 "${pair_pids[$side]}" 2>/dev/null || continue
			status=0
			wait "${pair_pids[$side]}" || status=$?
			unset "pair_pids[$side]"
			((status == 0)) || { echo "the $side ended with status $status" && return 1; }
		done
		nap
	done
}

# link_carried FOLDER LINK: with pair_is_silent set, a connection is enough.
link_carried() {
	local side
	for side in server client; do
		grep -qE "\"peers_$2\":[1-9]" "$1/$side.json" ||
			{ echo "the $side had no peer on $2" && return 1; }
	done
	[[ ! ${pair_is_silent:-} ]] || return 0
	grep -qE '"(send_(eager|rendezvous)|(rma|atomic)_(nic|message|direct))":[1-9]' "$1"/{server,client}.json ||
		{ echo "no operation crossed $2" && return 1; }
}

# run_pair FOLDER LINK SERVER... -- CLIENT...: leaves each side's log and counters in the folder.
run_pair() {
	local folder=$1 link=$2 server=()
	shift 2
	rm -f "$folder"/{server,client}.{json,log}
	while [[ $1 != -- ]]; do
		server+=("$1")
		shift
	done
	start_side "$folder" server "${server[@]}"
	await_server
	! kill -0 "${pair_pids[server]}" 2>/dev/null || start_side "$folder" client "${@:2}"
	await_sides || { end_pair && return 1; }
	link_carried "$folder" "$link"
}

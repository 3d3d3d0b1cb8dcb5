# shellcheck shell=bash
# A watchdog for a script that works in steps. It names a step that passes its deadline, lists what
# the script is running, and kills all of that. If the step still does not end, it ends the script.

# How long a step may outlive its processes.
watchdog_grace=10

# descendants PID: Criterion's tests leave the process group, so this follows parents.
descendants() {
	local child
	# shellcheck disable=SC2013
	for child in $(cat /proc/"$1"/task/*/children 2>/dev/null); do
		((child != watchdog_pid)) || continue
		echo "$child"
		descendants "$child"
	done
}

# end_step NAME SECONDS
end_step() {
	local pid pids
	pids=$(descendants $$)
	{
		echo "HUNG: $1 has not ended after $2 s. Killing:"
		for pid in $pids; do
			echo "  $pid, waiting in $(cat "/proc/$pid/wchan"): $(tr '\0\n' '  ' <"/proc/$pid/cmdline" | cut -c1-200)"
		done 2>/dev/null
	} | tee "$hang_report" >&2
	# shellcheck disable=SC2086
	kill -KILL $pids 2>/dev/null
}

# Reads "SECONDS NAME" at the start of each step, until the script ends.
watch_steps() {
	local watchdog_pid=$BASHPID seconds name line status struck=
	set +e
	read -r seconds name || return
	while :; do
		status=0
		read -rt "$seconds" line || status=$?
		if ((status == 0)); then
			read -r seconds name <<<"$line"
			struck=
		elif ((status <= 128)); then
			return
		elif [[ $struck ]]; then
			end_step "$name" "another $seconds"
			kill $$
			return
		else
			end_step "$name" "$seconds"
			seconds=$watchdog_grace struck=yes
		fi
	done
}

# start_watchdog FILE: the report of a hang is left there too.
start_watchdog() {
	hang_report=$1
	rm -f "$hang_report"
	coproc watchdog { watch_steps; }
}

# begin_step NAME SECONDS: not from a subshell.
begin_step() {
	echo "$2 $1" >&"${watchdog[1]}"
}

# claim_hang LOG: true if a step has hung since the last call. Its report moves to the log.
claim_hang() {
	[[ -e $hang_report ]] || return 1
	cat "$hang_report" >>"$1"
	rm "$hang_report"
}

# shellcheck shell=bash
# Completion for anyverbs(1). It reads --help, so it knows every command and option.

_anyverbs() {
	local current=${COMP_WORDS[COMP_CWORD]} help option='' index=2 words
	COMPREPLY=()

	if ((COMP_CWORD == 1)); then
		words="$("$1" --help | sed -n 's/^  \([a-z][a-z-]*\)  .*/\1/p') --help --version"
		mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
		return
	fi
	help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null) || return

	# Pass the options and their values. Bash makes a word of each "=" and ":".
	for (( ; index < COMP_CWORD; index++)); do
		case ${COMP_WORDS[index]} in
		--) ((index++)) && break ;;
		[=:]) option=${option:-value} ;;
		--*) [[ $help != *"${COMP_WORDS[index]}="* ]] || option=${COMP_WORDS[index]} ;;
		*) if [ -n "$option" ]; then option=; else break; fi ;;
		esac
	done

	if [ "$option" = --device ]; then
		words='roce ib efa'
	elif [ "$option" = --fault ]; then
		compopt -o nospace 2>/dev/null
		words='drop= duplicate= reorder= corrupt= delay= fail= status= port= fatal memlock='
	elif [ "$option" = --network ]; then
		words=$(ls /sys/class/net)
	elif [ -n "$option" ]; then
		return
	elif [[ $index = "$COMP_CWORD" && $current = -* ]]; then
		words=$(sed -n 's/^  \(-., \|    \)\(--[a-z-]*\).*/\2/p' <<<"$help")
	elif [ "${COMP_WORDS[1]}" = run ] && declare -F _command_offset >/dev/null; then
		_command_offset "$index"
		return
	fi
	mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "${current#=}")
}

complete -o default -F _anyverbs anyverbs

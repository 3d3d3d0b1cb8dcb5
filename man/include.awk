# Copies a manual page, and turns each line
#
#   .\" include FILE HEADING
#
# into the section of that Markdown file, up to its next heading. So a fact stands in docs/ alone.
# It knows what those sections use: paragraphs, lists, blocks of code and tables.
#
#   awk -v root=SOURCE -v version=VERSION -f include.awk PAGE.in

function escaped(text) {
	gsub(/\\/, "\\e", text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	gsub(/\^/, "\\(ha", text)
	return text ~ /^\./ ? "\\&" text : text
}

function prose(text,    parts, count, i) {
	while (match(text, /\[[^]]*\]\([^)]*\)/)) {
		i = substr(text, RSTART + 1, RLENGTH - 1)
		text = substr(text, 1, RSTART - 1) substr(i, 1, index(i, "](") - 1) substr(text, RSTART + RLENGTH)
	}
	gsub(/\*\*/, "", text)
	count = split(escaped(text), parts, "`")
	text = parts[1]
	for (i = 2; i <= count; i++)
		text = text (i % 2 ? "\\fR" : "\\fB\\%") parts[i]
	return text
}

function sentence(text) {
	return prose(text ~ /^[a-z]/ ? toupper(substr(text, 1, 1)) substr(text, 2) : text) (text ~ /\.$/ ? "" : ".")
}

# The first cell is the tag. One that explains it comes next, and then the others with their labels.
function row(line,    cells, count, i, explains) {
	count = split(substr(line, 3, length(line) - 4), cells, / \| /)
	if (!columns) {
		for (i = 1; i <= count; i++)
			labels[i] = toupper(substr(cells[i], 1, 1)) substr(cells[i], 2)
		columns = count
		return
	}
	explains = columns == 2 || labels[columns] == "Meaning"
	print ".TP\n" prose(cells[1])
	if (explains)
		print sentence(cells[columns])
	for (i = 2; i <= columns - explains; i++)
		print (i > 2 || explains ? ".br\n" : "") labels[i] ": " prose(cells[i]) "."
}

function convert(line) {
	if (line ~ /^```/) {
		print in_code ? ".EE\n.RE" : ".PP\n.RS 4\n.EX"
		in_code = !in_code
	} else if (in_code) {
		print escaped(line)
	} else if (line == "") {
		in_block = columns = 0
	} else if (line ~ /^\|/) {
		if (line !~ /^\|-/)
			row(line)
	} else if (match(line, /^(-|[0-9]+\.) /)) {
		print ".IP " (line ~ /^-/ ? "\\(bu" : substr(line, 1, RLENGTH - 1)) " 3"
		print prose(substr(line, RLENGTH + 1))
		in_block = 1
	} else {
		sub(/^ +/, "", line)
		print (in_block || !begun ? "" : ".PP\n") prose(line)
		in_block = 1
	}
	begun = begun || line != ""
}

function include(file, heading,    line, inside, found) {
	in_block = begun = 0
	while ((getline line <file) > 0) {
		if (!in_code && sub(/^#+ /, "", line))
			found += inside = line == heading
		else if (inside)
			convert(line)
	}
	close(file)
	if (found != 1) {
		print FILENAME ": " file " needs one heading \"" heading "\"" >"/dev/stderr"
		exit 1
	}
}

$1 == ".\\\"" && $2 == "include" {
	include(root "/" $3, substr($0, index($0, $3) + length($3) + 1))
	next
}

{
	sub(/@VERSION@/, version)
	print
}

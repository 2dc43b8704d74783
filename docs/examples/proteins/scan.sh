# scan.sh NAME PATTERN SECONDS counts the matches of a pattern in each sequence.
sleep "$3"
awk -v name="$1" -v pattern="$2" '{print $1, name, gsub(pattern, "", $2)}' piece/sequences > hits

# The coverage gate, on a profile in which every test binary lists every block:
# all statements of each file in pkg/llm, pkg/events and pkg/retry, and 85% of the rest together.
NR > 1 {
	statements[$1] = $2
	if ($3 > 0) covered[$1] = 1
}
END {
	for (block in statements) {
		if (block ~ /\/pkg\/(llm|events|retry)\//) {
			strict += statements[block]
			if (!(block in covered) && statements[block] > 0) {
				print "not covered: " block
				failed = 1
			}
		} else {
			rest += statements[block]
			if (block in covered) restCovered += statements[block]
		}
	}
	if (strict == 0 || rest == 0) {
		print "the profile is empty"
		exit 1
	}
	printf "%d statements must all be covered; of the other %d, %.1f%% are (85%% must be)\n", strict, rest, 100 * restCovered / rest
	exit failed || restCovered < 0.85 * rest
}

package doctor

import "regexp"

// remedies is in order: Souk's own words, which are sure, come before guesses from a batch system's.
var remedies = []struct {
	symptom *regexp.Regexp
	fix     string
}{
	{regexp.MustCompile(`it is drained`), "run 'souk resume'"},
	{regexp.MustCompile(`the set-up line`), "correct that line under setup in souk.yaml, and restart the node"},
	{regexp.MustCompile(`the account's login files`), "mend the account's login files, such as ~/.bash_profile, so that 'bash -l -c true' works"},
	{regexp.MustCompile(`(?i)no space left|quota exceeded|nearly full`), "free some space or quota in the home and in work_dir"},
	{regexp.MustCompile(`(?i)its log ends:.*(exec format|cannot execute binary)`),
		"the compute nodes have another kind of processor than this host; run the node on a host of their kind"},
	{regexp.MustCompile(`(?i)its log ends:.*permission denied`),
		"compute nodes may not run programs in work_dir; set it in souk.yaml to a folder that is not mounted noexec, and restart the node"},
	{regexp.MustCompile(`its log ends:`), "the allocation started, but its agent did not; the end of its log says why"},
	{regexp.MustCompile(`ended before it could run a task: (job \S+ ended|the batch system no longer lists)`),
		"the job left no log, so compute nodes probably cannot see work_dir; set it in souk.yaml to a folder that they share, and restart the node"},
	{regexp.MustCompile(`(?i)account|project`), "set account in souk.yaml to one that you may use in this partition, and restart the node"},
	{regexp.MustCompile(`(?i)qos`), "set qos in souk.yaml to one that you may use, and restart the node"},
	{regexp.MustCompile(`(?i)\bmem(ory)?\b`),
		"in souk.yaml, set request_mem: false if the site forbids asking for memory, or else default_mem; then restart the node"},
	{regexp.MustCompile(`(?i)starts no jobs|is in service`), "wait until the partition is back, or name another under partitions in souk.yaml"},
	{regexp.MustCompile(`(?i)partition|queue`), "set partitions in souk.yaml to those that you may use, and restart the node"},
}

// remedy names the likely way out of the reason for which a job could not run.
func remedy(reason string) string {
	for _, r := range remedies {
		if r.symptom.MatchString(reason) {
			return r.fix
		}
	}
	return "find the options with which a job of your own runs here, put them in souk.yaml as account, partitions, qos or submit_args, and restart the node"
}

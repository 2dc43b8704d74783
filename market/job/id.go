package job

import (
	"fmt"
	"regexp"
	"strconv"
)

const sitePattern = `[a-z][a-z0-9_-]{0,39}`

var (
	siteName = regexp.MustCompile(`^` + sitePattern + `$`)
	jobID    = regexp.MustCompile(`^(?:last|(?:(` + sitePattern + `)-)?([1-9]\d{0,17}))(?:_(\d{1,10})|(?:\.([A-Za-z_][\w/-]*))?(?:\.(\d{1,10}))?)$`)
)

// CheckSiteName refuses a name that could not start a job's id.
func CheckSiteName(name string) error {
	if !siteName.MatchString(name) {
		return fmt.Errorf("%.60q cannot name a site; use 1 to 40 lower-case letters, digits, hyphens and underscores, starting with a letter", name)
	}
	return nil
}

// ID is a job, or one step or task of it, as a user names it.
type ID struct {
	// Site is empty for a job of the site that is asked.
	Site   string
	Number uint64
	// Last stands for the user's newest job, in place of Site and Number.
	Last bool
	// Step names one step of a workflow, to which Index then belongs.
	Step     string
	Index    int
	HasIndex bool
}

// ParseID reads lyon-42, 42 or last, with .count after it for one step, and then .7 for one task.
// Slurm's 42_7 is read as 42.7.
func ParseID(text string) (ID, error) {
	m := jobID.FindStringSubmatch(text)
	if m == nil || ifSet(m[4], CheckStepName) != nil {
		return ID{}, fmt.Errorf("%.80q is not a job id; write SITE-NUMBER as in lyon-42, a bare number or last, and add .STEP for one step and .INDEX for one task", text)
	}
	// The pattern bounds both numbers, and one that is absent is zero.
	number, _ := strconv.ParseUint(m[2], 10, 64)
	index, _ := strconv.Atoi(m[3] + m[5])
	return ID{Site: m[1], Number: number, Last: m[2] == "", Step: m[4], Index: index, HasIndex: m[3]+m[5] != ""}, nil
}

// String writes id as ParseID reads it.
func (id ID) String() string {
	s := strconv.FormatUint(id.Number, 10)
	if id.Last {
		s = "last"
	} else if id.Site != "" {
		s = id.Site + "-" + s
	}
	if id.Step != "" {
		s += "." + id.Step
	}
	if id.HasIndex {
		s += "." + strconv.Itoa(id.Index)
	}
	return s
}

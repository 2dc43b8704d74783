package job

import (
	"fmt"
	"strings"
)

// maxStepName leaves room, in a path, for the files under a step's folder.
const maxStepName = 1024

// CheckStepName refuses what cannot name a step. The name is also a path, and a part of a task's id.
func CheckStepName(name string) error {
	if len(name) > maxStepName {
		return fmt.Errorf("%.40q... is longer than %d bytes; shorten it", name, maxStepName)
	}
	for segment := range strings.SplitSeq(name, "/") {
		if !isName(segment) {
			return fmt.Errorf("%.80q cannot name a step; use 1 to %d letters, digits, hyphens and underscores, with no digit or hyphen first", name, maxName)
		}
	}
	return nil
}

// CheckDataName refuses what cannot name a data set.
func CheckDataName(name string) error {
	if !isName(name) {
		return fmt.Errorf("%.80q cannot name a data set; use 1 to %d letters, digits, hyphens and underscores, with no digit or hyphen first", name, maxName)
	}
	return nil
}

// DataVariable is the variable in which a task finds the path of a data set.
func DataVariable(name string) string {
	return "SOUK_DATA_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// isName matches [A-Za-z_][A-Za-z0-9_-]*. A large workflow has too many names for package regexp.
func isName(text string) bool {
	for i, c := range []byte(text) {
		letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		later := c == '-' || '0' <= c && c <= '9'
		if !letter && (!later || i == 0) {
			return false
		}
	}
	return text != "" && len(text) <= maxName
}

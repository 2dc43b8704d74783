package pbs

import (
	"context"
	"regexp"
	"strings"

	"github.com/souk/souk/lrm/command"
)

// record is a job, queue, server, node or reservation.
type record struct {
	name string
	get  map[string]string
}

func (r record) number(key string) int { return command.Number(r.get[key]) }

var attribute = regexp.MustCompile(`^ *([\w.-]+) = ?(.*)`)

// ask runs a command that prints records.
func (d *Driver) ask(ctx context.Context, heading, name string, args ...string) ([]record, error) {
	out, err := d.run.Ask(ctx, name, args...)
	if err != nil {
		return nil, err
	}
	return readRecords(name, out, heading)
}

// readRecords reads records that start with a heading and a name, and go on with "key = value" lines. A line that
// starts with a tab continues the one before. Any other is a banner, or part of a variable with several lines, and so
// the first value of a key stands.
func readRecords(name, out, heading string) ([]record, error) {
	var records []record
	var next string // The name of a record that has no attribute yet.
	for line := range strings.SplitSeq(strings.ReplaceAll(out, "\n\t", ""), "\n") {
		m := attribute.FindStringSubmatch(line)
		if m == nil {
			if rest, found := strings.CutPrefix(line, heading); found && len(strings.Fields(rest)) == 1 {
				next = strings.TrimSpace(rest)
			}
			continue
		}
		if next != "" {
			records, next = append(records, record{next, map[string]string{}}), ""
		}
		if len(records) > 0 {
			if get := records[len(records)-1].get; get[m[1]] == "" {
				get[m[1]] = strings.TrimSpace(m[2])
			}
		}
	}
	if len(records) == 0 && strings.TrimSpace(out) != "" {
		return nil, command.Unreadable(name, out)
	}
	return records, nil
}

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// show prints a command's data: value with --json, and otherwise what text writes.
func (c *cli) show(value any, text func(w io.Writer)) error {
	if c.json {
		return c.printJSON(value)
	}
	w := bufio.NewWriter(c.stdout)
	text(w)
	return w.Flush()
}

func (c *cli) printJSON(value any) error {
	out := json.NewEncoder(c.stdout)
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// writeJSONList writes elements as they come. It leaves the list unclosed if they break off, so that nobody takes a part
// for the whole.
func writeJSONList[T any](w io.Writer, elements iter.Seq2[T, error]) error {
	fmt.Fprint(w, "[")
	comma := ""
	for element, err := range elements {
		var text []byte
		if err == nil {
			text, err = json.Marshal(element)
		}
		if err != nil {
			fmt.Fprintln(w)
			return err
		}
		fmt.Fprintf(w, "%s%s", comma, text)
		comma = ","
	}
	fmt.Fprint(w, "]")
	return nil
}

// remark prints one message, which may have several lines, on standard error.
func (c *cli) remark(format string, args ...any) { fmt.Fprint(c.stderr, remarkText(format, args...)) }

// remarkEach makes a remark of each of some texts from a peer or a file.
func (c *cli) remarkEach(texts []string) {
	for _, text := range texts {
		c.remark("%s", clean(text))
	}
}

func remarkText(format string, args ...any) string {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i, line := range lines {
		lines[i] = clean(line)
	}
	return "souk: " + strings.Join(lines, "\n") + "\n"
}

// clean makes text from a peer or a job into one line that cannot steer a terminal.
func clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, text)
}

// table aligns rows of cleaned cells. It holds only a page of them, so it can show a million tasks as they come; columns
// widen from one page to the next if they must.
type table struct {
	w      io.Writer
	rows   [][]string
	widths []int
}

const pageRows = 1000

func newTable(w io.Writer, heading ...any) *table {
	t := &table{w: w}
	if len(heading) > 0 {
		t.row(heading...)
	}
	return t
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = clean(fmt.Sprint(cell))
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(texts[i]))
	}
	if t.rows = append(t.rows, texts); len(t.rows) == pageRows {
		t.end()
	}
}

// field adds a row of a name and its value, unless the value is empty.
func (t *table) field(name, value string) {
	if value != "" {
		t.row(name, value)
	}
}

// end writes the rows that the table holds. Tables go to buffered writers, whose Flush reports a failure.
func (t *table) end() {
	var line []byte
	for _, row := range t.rows {
		line = line[:0]
		for i, text := range row {
			line = fmt.Appendf(line, "%-*s  ", t.widths[i], text)
		}
		_, _ = t.w.Write(append(bytes.TrimRight(line, " "), '\n'))
	}
	t.rows = t.rows[:0]
}

// list makes JSON show no elements as [] and not null.
func list[T any](elements []T) []T {
	if elements == nil {
		return []T{}
	}
	return elements
}

// shares shows tasks by site, the largest share first.
func shares(tasks map[string]int) string {
	sites := slices.Sorted(maps.Keys(tasks))
	slices.SortStableFunc(sites, func(a, b string) int { return tasks[b] - tasks[a] })
	for i, site := range sites {
		sites[i] = site + " " + number(tasks[site])
	}
	return strings.Join(sites, ", ")
}

// credits shows an amount with its unit, or nothing if there is none.
func credits(amount *money.Amount) string {
	if amount == nil {
		return ""
	}
	return amount.String() + " credits"
}

// outOf shows what has been spent, beside the budget if there is one.
func outOf(spent money.Amount, budget *money.Amount) string {
	if budget == nil {
		return credits(&spent)
	}
	return spent.String() + " of a budget of " + credits(budget)
}

func number(n int) string { return humanize.Comma(int64(n)) }

// count shows a number of things, as in "1 task" and "5,000 tasks".
func count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return number(n) + " " + thing
}

// roughly shows a duration in at most two units.
func roughly(s job.Seconds) string {
	switch whole := int64(s + 0.5); {
	case s <= 0:
		return "0s"
	case s < 0.9995:
		return fmt.Sprintf("%.0fms", s*1000)
	case s < 9.95:
		return fmt.Sprintf("%.2gs", s)
	case whole < 60:
		return fmt.Sprintf("%ds", whole)
	case whole < 3600:
		return fmt.Sprintf("%dm%02ds", whole/60, whole%60)
	case whole < 86400:
		return fmt.Sprintf("%dh%02dm", whole/3600, whole%3600/60)
	default:
		return fmt.Sprintf("%dd%02dh", whole/86400, whole%86400/3600)
	}
}

// clock shows a time in the user's zone, or nothing if it is zero.
func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

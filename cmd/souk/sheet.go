package main

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
)

// sheet is rows that can be shown as a table, CSV or JSON. They are written as they come, so their number does not matter.
type sheet[T any] struct {
	// columns names the cells, as their keys in JSON do.
	columns []string
	cells   func(T) []string
	rows    iter.Seq2[T, error]
}

// rowsOf turns the result of a call into rows.
func rowsOf[T any](all []T, err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, row := range all {
			if !yield(row, nil) {
				return
			}
		}
	}
}

// show drops what it still holds if the rows break off, so that a refusal leaves no heading behind.
func (s sheet[T]) show(c *cli, asCSV bool) error {
	write := s.writeTable
	if c.json {
		write = s.writeJSON
	} else if asCSV {
		write = s.writeCSV
	}
	w := bufio.NewWriterSize(c.stdout, 64<<10)
	if err := write(w); err != nil {
		return err
	}
	return w.Flush()
}

func (s sheet[T]) writeJSON(w io.Writer) error {
	err := writeJSONList(w, s.rows)
	fmt.Fprintln(w)
	return err
}

func (s sheet[T]) writeTable(w io.Writer) error {
	t := newTable(w)
	add := func(texts []string, style func(string) string) {
		cells := make([]any, len(texts))
		for i, text := range texts {
			cells[i] = style(text)
		}
		t.row(cells...)
	}
	add(s.columns, func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "_", " ")) })
	for row, err := range s.rows {
		if err != nil {
			return err
		}
		add(s.cells(row), func(text string) string { return cmp.Or(text, "-") })
	}
	t.end()
	return nil
}

func (s sheet[T]) writeCSV(w io.Writer) error {
	out := csv.NewWriter(w)
	_ = out.Write(s.columns) // The error sticks.
	for row, err := range s.rows {
		if err != nil {
			return err
		}
		cells := s.cells(row)
		for i, text := range cells {
			cells[i] = inert(text)
		}
		if err := out.Write(cells); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// formula is where a spreadsheet would start to compute. In many countries it takes a semicolon for the end of a cell.
var formula = regexp.MustCompile(`(^|;)([ "]*[-=+@－＝＋＠])`)

// inert makes text that neither a terminal nor a spreadsheet acts on.
func inert(text string) string { return formula.ReplaceAllString(clean(text), "$1'$2") }

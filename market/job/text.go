package job

import (
	"bytes"
	"fmt"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxScript is the longest script, as in Slurm by default.
const MaxScript = 4 << 20

// maxLine keeps a line well inside the 128 KiB that Linux allows one variable.
const maxLine = 100_000

// DecodeText undoes what editors add to text: a byte order mark, UTF-16, and line ends other than a line feed. Other
// bytes stay as they are.
func DecodeText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if !bytes.Contains(data, []byte("\n")) {
		return bytes.ReplaceAll(data, []byte("\r"), []byte("\n")), err
	}
	text := make([]byte, 0, len(data))
	for line := range bytes.Lines(data) {
		content, ended := bytes.CutSuffix(line, []byte("\n"))
		text = append(text, bytes.TrimRight(content, "\r")...)
		if ended {
			text = append(text, '\n')
		}
	}
	return text, err
}

// scriptText returns a script as clean text, or says why the file is not one.
func scriptText(file string, data []byte) (string, error) {
	local := "./" + path.Base(file)
	if len(data) > MaxScript {
		return "", fmt.Errorf("%s is over the %d MiB of a script; to run it as a program: --send %s -- %s", file, MaxScript>>20, file, local)
	}
	data, err := DecodeText(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	text := string(data)
	start := strings.TrimSpace(text)
	switch {
	case strings.ContainsRune(text, 0) && strings.HasPrefix(start, "#!"):
		before, _, _ := strings.Cut(text, "\x00")
		return "", fmt.Errorf("%s:%d holds a NUL byte; remove it, or run the file as a program: --send %[1]s -- %[3]s",
			file, strings.Count(before, "\n")+1, local)
	case strings.ContainsRune(text, 0):
		return "", fmt.Errorf("%s is a binary file, not a script; to run it as a program: --send %s -- %s", file, file, local)
	case start == "":
		return "", fmt.Errorf("%s is empty; a script needs at least one command", file)
	}
	return text, nil
}

// taskLines returns the lines of a file that are not blank, each ended by a line feed, and how many they are.
// Spaces at the end of a line go: nobody sees them, and they would spoil a file's name. Tabs may end empty fields, and stay.
func taskLines(file string, data []byte) (lines []byte, n int, err error) {
	if data, err = DecodeText(data); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", file, err)
	}
	lines = make([]byte, 0, len(data)+1)
	number := 0
	for line := range bytes.SplitSeq(data, []byte("\n")) {
		number++
		switch {
		case len(bytes.TrimSpace(line)) == 0:
			continue
		case bytes.IndexByte(line, 0) >= 0:
			return nil, 0, fmt.Errorf("%s:%d holds a NUL byte; save the file as plain text in UTF-8", file, number)
		case len(line) > maxLine:
			return nil, 0, fmt.Errorf("%s:%d is longer than %d bytes; put such data in files, and list their names", file, number, maxLine)
		case n == MaxTasks:
			return nil, 0, fmt.Errorf("%s has more than %d lines; split it over several jobs", file, MaxTasks)
		}
		lines = append(append(lines, bytes.TrimRight(line, " \u00a0")...), '\n')
		n++
	}
	if n == 0 {
		return nil, 0, fmt.Errorf("%s has no lines, so there would be no task", file)
	}
	return lines, n, nil
}

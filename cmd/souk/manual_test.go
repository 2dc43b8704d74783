package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Tests run the tutorials. The other pages need sites and files that a reader has, so here their commands are only parsed.
func TestEveryCommandInTheManualIsUnderstood(t *testing.T) {
	var (
		block   = regexp.MustCompile("(?ms)^```(?:sh|console|)\n(.*?)^```$")
		command = regexp.MustCompile(`(?m)(?:^|\$ |\$\(|&& |\|\| )souk +((?:'[^'\n]*'|"[^"\n]*"|[^\n#|&;<>)])*)`)
		word    = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)
		jobs    = strings.NewReplacer(`"$id"`, "last", "$id", "last", " JOB", " last")
	)
	pages, _ := filepath.Glob("../../docs/*.md")
	checked := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, b := range block.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", " "), -1) {
			for _, line := range command.FindAllStringSubmatch(b[1], -1) {
				if strings.HasPrefix(line[1], "ALL=") { // It is a line for sudo.
					continue
				}
				root := new(cli).root()
				root.InitDefaultCompletionCmd()
				cmd, rest, err := root.Find(word.FindAllString(jobs.Replace(line[1]), -1))
				if err == nil {
					err = cmd.ParseFlags(rest)
				}
				if err == nil {
					err = cmd.ValidateArgs(cmd.Flags().Args())
				}
				if checked++; err != nil {
					t.Errorf("%s: souk %s: %v", page, line[1], err)
				}
			}
		}
	}
	if checked < 50 {
		t.Errorf("only %d commands were found", checked)
	}
}

func TestManPagesKeepTextAsText(t *testing.T) {
	dir := t.TempDir()
	invoke(t.Context(), dir, "man", dir).expect(t, 0, "")
	for page, want := range map[string]string{
		"souk.1": `.BR \&souk\-run (1)`, "souk-run.1": `\fB\&\-c, \-\-cpus\fP \fI\&N\fP`, "souk-access-grant.1": `.BR \&souk\-access (1)`,
	} {
		text, _ := os.ReadFile(filepath.Join(dir, page))
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s:\n%s", page, want, text)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "souk-agent.1")); err == nil {
		t.Error("a hidden command has a page")
	}
	if got := roff(".so x\n'a\\n"); got != `\&.so x`+"\n"+`\&\(aqa\en` {
		t.Errorf("got %s", got)
	}
}

func TestALongLogIsSetAsideUnderItsWriters(t *testing.T) {
	path := filepath.Join(t.TempDir(), logName)
	var streams [2]*os.File
	for i := range streams {
		log, err := openLog(path)
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		streams[i] = log
	}
	const rounds = oldLogs + 2
	for round := range rounds {
		fmt.Fprint(streams[0], round)
		rotateLog(path, streams[0])
		if err := streams[0].Truncate(maxLogSize + 1); err != nil {
			t.Fatal(err)
		}
		// Like two links, which share a log: the second finds that it has been set aside already.
		rotateLog(path, streams[0])
		rotateLog(path, streams[1])
	}
	fmt.Fprint(streams[0], "a")
	fmt.Fprint(streams[1], "b")
	var starts []string
	logs, _ := filepath.Glob(path + "*")
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		starts = append(starts, strings.TrimRight(string(text[:2]), "\x00"))
	}
	if got := fmt.Sprint(starts); got != "[ab 4 3 2]" {
		t.Errorf("%q start with %s", logs, got)
	}
}

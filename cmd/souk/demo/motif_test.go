package demo

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

func TestCheckAcceptsOnlyTheRightAnswer(t *testing.T) {
	results := t.TempDir()
	genome := newGenome()[:100*(lineLength+1)]
	for task := range tasks {
		dir := filepath.Join(results, strconv.Itoa(task))
		cmd := exec.Command("sh", scriptFile)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SOUK_TASK="+strconv.Itoa(task))
		if err := errors.Join(os.Mkdir(dir, 0o755), writeJob(dir, genome), cmd.Run()); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := check(results, genome); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(filepath.Join(results, "7", "words.txt"), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := check(results, genome); err == nil {
		t.Error("an answer without task 7's share was accepted")
	}
}

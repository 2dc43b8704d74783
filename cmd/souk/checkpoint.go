package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func checkpointText(on bool, every *job.Seconds) string {
	switch {
	case !on:
		return ""
	case every == nil:
		return "when needed, and at intervals that Souk chooses"
	case *every == 0:
		return "only when needed"
	}
	return "when needed, and every " + job.FormatTime(every.Duration())
}

// withSaved is a task's note, and what its last checkpoint holds.
func withSaved(task api.Task) string {
	if task.SavedBytes == 0 {
		return task.Note
	}
	return strings.TrimPrefix(fmt.Sprintf("%s; %s of work saved (%s)", task.Note, roughly(task.Saved), humanize.Bytes(uint64(task.SavedBytes))), "; ")
}

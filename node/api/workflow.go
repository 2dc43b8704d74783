package api

import "github.com/souk/souk/market/job"

// Step is the progress of one step of a workflow.
type Step struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Counts Counts `json:"counts"`
	// Sites counts the tasks done at each site.
	Sites map[string]int `json:"sites"`
	Needs []job.Need     `json:"needs,omitempty"`
}

// Await names steps to wait for: all of them, or with Any one.
type Await struct {
	Steps []string `json:"steps"`
	Any   bool     `json:"any,omitempty"`
}

// DataSet is one copy of a data set. The sites of one owner share the list.
type DataSet struct {
	Name string `json:"name"`
	Site string `json:"site"`
	Path string `json:"path"`
}

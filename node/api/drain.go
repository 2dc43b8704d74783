package api

// Drain is how far a site has come in giving up its work.
type Drain struct {
	Site    string `json:"site"`
	Drained bool   `json:"drained"`
	// Moving counts the tasks that are saving themselves, and Finishing the others that the site still has.
	Moving    int `json:"moving"`
	Finishing int `json:"finishing"`
	// Delivering counts the results and checkpoints that their buyers have yet to collect.
	Delivering int `json:"delivering"`
}

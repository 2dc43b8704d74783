// Package client runs Souk jobs from a Go program, through the node of this machine.
//
// Start takes what `souk run` takes, and returns a Job:
//
//	c := client.New("")
//	job, err := c.Start(ctx, client.Command("./fit").With("send=fit", "array=1-100"))
//	_, err = job.Wait(ctx)
//	_, err = job.Fetch(ctx, "results")
//
// A program that decides what to run as results come in uses an open job. Each piece of work becomes a named step:
//
//	job, err := c.StartOpen(ctx, "search", "budget=50")
//	steps, err := job.Add(ctx, client.Command("./try", "a"), client.Command("./try", "b"))
//	first, err := job.WaitAny(ctx, steps...)
//	text, err := job.Step(first).Output(ctx)
//	err = job.Close(ctx)
//
// Beneath those, a Client has one method for each endpoint of package api. It also does the file work that a node never
// does with its own rights: Upload reads the user's files, and Fetch writes them.
//
// A fault in the caller's work or files is an *InputError, a refusal by a node is an *api.Error, and a job that ended
// badly is a *Failure. Away tells the errors that a restart of the node causes.
package client

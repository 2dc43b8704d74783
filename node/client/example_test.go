package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/souk/souk/node/client"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Run an array wherever there is room, and fetch its files.
func Example() {
	ctx := context.Background()
	results, err := os.MkdirTemp("", "results")
	check(err)
	defer os.RemoveAll(results)

	job, err := client.New("").Start(ctx, client.Shell(`echo $((SOUK_TASK * SOUK_TASK)) > square`).With("array=1-3"))
	check(err)
	_, err = job.Wait(ctx)
	check(err)
	got, err := job.Fetch(ctx, results)
	check(err)

	square, err := os.ReadFile(filepath.Join(results, "3", "square"))
	check(err)
	fmt.Printf("%d files; the last says %s", got.Files, square)
	// Output: 3 files; the last says 9
}

// Run a workflow from a file, and read what its steps left.
func ExampleFile() {
	ctx := context.Background()
	job, err := client.New("").Start(ctx, client.File("testdata/words.yaml"))
	check(err)
	_, err = job.Wait(ctx)
	check(err)

	part, err := job.Step("split").ReadFile(ctx, "part-0")
	check(err)
	sum, err := job.Step("sum").Output(ctx)
	check(err)
	fmt.Print(string(part), sum)
	// Output:
	// one two three
	// 6
}

// Have the site lyon hold a job, and come back to it later, from any site of the same owner.
func ExampleClient_Attach() {
	ctx, c := context.Background(), client.New("")
	started, err := c.Start(ctx, client.Shell(`echo "no luck" >&2; exit 3`).With("via=lyon"))
	check(err)

	job, err := c.Attach(ctx, started.ID)
	check(err)
	status, err := job.Wait(ctx)
	if failure, ok := errors.AsType[*client.Failure](err); ok {
		said, err := job.Errors(ctx)
		check(err)
		fmt.Print(failure.State, " with code ", *status.ExitCode, ": ", said)
	}
	// Output: failed with code 3: no luck
}

// Add a step at a chosen site, and then one that takes its file to another.
func ExampleJob_AddAt() {
	ctx := context.Background()
	job, err := client.New("").StartOpen(ctx, "relay")
	check(err)
	_, err = job.AddAt(ctx, "lyon", client.Shell(`echo "from $SOUK_SITE" > note`).Named("write"))
	check(err)
	_, err = job.AddAt(ctx, "oslo", client.Shell(`echo "$(cat write/note) to $SOUK_SITE"`).Named("read").After("write"))
	check(err)
	check(job.WaitFor(ctx, "read"))
	check(job.Close(ctx))

	text, err := job.Step("read").Output(ctx)
	check(err)
	fmt.Print(text)
	// Output: from lyon to oslo
}

// Take results as they come, and let each decide whether there is more to do.
func ExampleJob_WaitAny() {
	ctx := context.Background()
	job, err := client.New("").StartOpen(ctx, "halving")
	check(err)
	halve := func(n string) client.Work { return client.Shell(`printf %d $(($1 / 2))`, n) }
	running, err := job.Add(ctx, halve("8"), halve("20"))
	check(err)
	for len(running) > 0 {
		step, err := job.WaitAny(ctx, running...)
		check(err)
		running = slices.DeleteFunc(running, func(name string) bool { return name == step })
		half, err := job.Step(step).Output(ctx)
		check(err)
		if fmt.Println(half); half != "1" {
			more, err := job.Add(ctx, halve(half))
			check(err)
			running = append(running, more...)
		}
	}
	check(job.Close(ctx))
	// Unordered output:
	// 4
	// 2
	// 1
	// 10
	// 5
	// 2
	// 1
}

// The client program in Fig. 3 of the InterS paper: submit tasks under one way of scheduling, wait for some of them, change
// to scheduling by cost, wait for the rest, and use the results. The comments give the figure's names.
func Example_interS() {
	const n = 8
	ctx := context.Background()
	job, err := client.New("").StartOpen(ctx, "squares", "plan=master-worker") // ScheduleAgent(type: "MasterWorker")
	check(err)
	square := func(i int) client.Work { // RemoteFunction
		return client.Shell(`sleep 0.2; printf %d $(($1 * $1))`, strconv.Itoa(i))
	}

	var tasks []string
	for i := range n {
		added, err := job.Add(ctx, square(i)) // addJob
		check(err)
		tasks = append(tasks, added...)
	}
	check(job.WaitFor(ctx, tasks[:2]...)) // waitAnd

	_, err = job.Replan(ctx, "plan=cost-prior") // ScheduleAgent(type: "CostPrior"), then reschedule
	check(err)
	check(job.WaitAll(ctx)) // waitAll
	check(job.Close(ctx))

	results := make([]string, n)
	for i, task := range tasks {
		results[i], err = job.Step(task).Output(ctx)
		check(err)
	}
	fmt.Println(results)
	// Output: [0 1 4 9 16 25 36 49]
}

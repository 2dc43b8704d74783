package fleet

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
)

// lookFor is how long Lacks waits for a slow login or file system.
const lookFor = 2 * time.Second

// Lacks says what this site plainly lacks for a step, or nil if it lacks nothing or cannot tell in time.
//
// On a cluster it looks only for the step's folder and data sets. Compute nodes have other programs and modules than this
// host, so the rest is for their agents to find out.
func (f *Fleet) Lacks(ctx context.Context, step *job.Step) *negotiation.Refusal {
	ctx, cancel := context.WithTimeout(ctx, lookFor)
	defer cancel()
	n := needs{folder: step.Chdir}
	if f.environment != nil {
		env, err := f.environment.get(ctx)
		if err != nil && !errors.Is(err, ctx.Err()) {
			return negotiation.NotNow("%v", err)
		} else if err == nil {
			n = needsOf(step, env)
		}
	}
	known := n == (needs{}) || f.present.has(n)
	if known && len(step.Data) == 0 {
		return nil
	}
	select {
	case f.probes <- struct{}{}:
	case <-ctx.Done():
		return nil
	}
	found, data := make(chan *negotiation.Refusal, 1), step.Data
	go func() {
		defer func() { <-f.probes }()
		refusal := lacksData(data, f.config.Site)
		if refusal == nil && !known {
			refusal = f.probe(n)
		}
		found <- refusal
	}()
	select {
	case refusal := <-found:
		return refusal
	case <-ctx.Done():
		return nil
	}
}

func lacksData(sets map[string]job.BySite, site string) *negotiation.Refusal {
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		path := sets[name].At(site)
		if !filepath.IsAbs(path) {
			return negotiation.Never("it has no copy of the data set %.100q; name one with souk data add", name)
		}
		switch err := folder.Readable(path); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
			return negotiation.Never("it cannot read the data set %.100q at %.300q: %v", name, path, err)
		case err != nil:
			return negotiation.NotNow("it cannot read the data set %.100q at %.300q: %v", name, path, err)
		}
	}
	return nil
}

// needs is what can be looked for before a task has a folder. Empty fields ask for nothing.
type needs struct {
	folder, command, path string
	apptainer             bool
}

func needsOf(step *job.Step, env login.Env) needs {
	env = env.With(step.Env...)
	n := needs{folder: step.Chdir, path: env.Get("PATH"), apptainer: step.Batch.Container != ""}
	if !n.apptainer && step.Script == nil && len(step.Command) > 0 && !env.DependsOnDir(step.Command[0]) {
		n.command = step.Command[0]
	}
	return n
}

func (f *Fleet) probe(n needs) *negotiation.Refusal {
	if n.folder != "" {
		info, err := os.Stat(n.folder)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
			return negotiation.Never("it has no folder %.300q", n.folder)
		}
	}
	if refusal := n.lacksProgram(); refusal != nil {
		f.environment.renew()
		return refusal
	}
	f.present.add(n)
	return nil
}

func (n needs) lacksProgram() *negotiation.Refusal {
	env := login.Env{"PATH=" + n.path}
	if n.apptainer {
		if _, err := env.Apptainer(); err != nil {
			return negotiation.Never("%v", err)
		}
	}
	if n.command == "" {
		return nil
	}
	var refusal *negotiation.Refusal
	switch _, err := env.Find(n.command, "/"); {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		refusal = negotiation.Never("its %.300q is not a program that it may run", n.command)
	case filepath.IsAbs(n.command):
		refusal = negotiation.Never("it has no program %.300q", n.command)
	default:
		refusal = negotiation.Never("it has no command %.300q on its tasks' PATH", n.command)
	}
	refusal.NoCommand = true
	return refusal
}

// presence remembers for a while what was found. What was not is looked for each time, so that a user who installs a
// program can run it at once.
type presence struct {
	mu   sync.Mutex
	seen map[needs]time.Time
}

func (p *presence) has(n needs) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.seen[n]) < 10*time.Second
}

func (p *presence) add(n needs) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seen == nil || len(p.seen) >= 256 {
		p.seen = map[needs]time.Time{}
	}
	p.seen[n] = time.Now()
}

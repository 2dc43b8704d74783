package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/node/engine"
)

// readAd reads a policy file. It does not wait for one that has become a pipe.
func readAd(path string) (string, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return policy.Read(f)
}

// homeFile is a ClassAd file in the home, which need not exist, and the last version of it that made sense.
type homeFile[T any] struct {
	path  string
	parse func(string) (T, error)

	mu    sync.Mutex
	text  string
	value T
	// good is set once there has been such a version, and fault while the file is not one.
	good  bool
	fault error
}

// take judges what a read of the file gave.
func (f *homeFile[T]) take(text string, err error) {
	var value T
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		value, err = f.parse(text)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault = nil; err != nil {
		f.fault = fmt.Errorf("%s, %w", f.path, err)
	} else {
		f.text, f.value, f.good = text, value, true
	}
}

// inForce fails only if the file has been broken since the node started.
func (f *homeFile[T]) inForce() (text string, value T, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.good {
		err = f.fault
	}
	return f.text, f.value, err
}

func (f *homeFile[T]) faults() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault == nil {
		return nil
	}
	return []string{fmt.Sprintf("%v; the version from before that edit stays in force", f.fault)}
}

// policies is the home's default policy for buying, and its rules for selling.
type policies struct {
	policy homeFile[*policy.Policy]
	rules  homeFile[*policy.Rules]
}

func openPolicies(home string) (*policies, error) {
	p := &policies{}
	p.policy.path, p.policy.parse = filepath.Join(home, "policy.ad"), policy.Parse
	p.rules.path, p.rules.parse = filepath.Join(home, "rules.ad"), policy.ParseRules
	p.policy.take(readAd(p.policy.path))
	p.rules.take(readAd(p.rules.path))
	_, _, err := p.rules.inForce()
	return p, err
}

// forNewJob reads the default policy afresh, so that a job submitted right after an edit has it.
func (p *policies) forNewJob() (path, text string, err error) {
	p.policy.take(readAd(p.policy.path))
	text, _, err = p.policy.inForce()
	return p.policy.path, text, err
}

func (p *policies) faults() []string { return append(p.policy.faults(), p.rules.faults()...) }

// watchPolicies applies edits of the home's files and of running jobs' policies. A text counts once it has been read
// twice, because half a file, caught while it is being saved, could lack its limits.
func (n *node) watchPolicies(ctx context.Context) {
	type reading struct {
		text, failure string
		applied       bool
	}
	last, p := map[string]reading{}, n.policies
	for tick := time.Tick(400 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		var followed []string
		if n.engine.Add(ctx, func(t engine.Turn) error {
			followed = t.Buyer.PolicyPaths()
			return nil
		}) != nil {
			continue
		}
		now := map[string]reading{}
		for _, path := range append(followed, p.policy.path, p.rules.path) {
			if _, done := now[path]; done {
				continue
			}
			text, err := readAd(path)
			before, seen := last[path]
			r := reading{text: text, failure: fmt.Sprint(err)}
			r.applied = seen && before.text == r.text && before.failure == r.failure
			if now[path] = r; !r.applied {
				continue
			}
			if path == p.policy.path && !before.applied {
				p.policy.take(text, err)
			}
			if path == p.rules.path && !before.applied {
				p.rules.take(text, err)
				_, rules, _ := p.rules.inForce()
				n.engine.Post(func(t engine.Turn) { t.Desk.Rules = rules })
			}
			// A job keeps the policy of a file that has gone. One that was submitted meanwhile may have an older text.
			if err == nil && path != p.rules.path {
				n.engine.Post(func(t engine.Turn) { t.Buyer.Edited(path, text) })
			}
		}
		last = now
	}
}

package client

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/node/api"
)

// ReadPolicy reads a policy or rules file, as job.Source wants. The absolute path is empty unless the node would find
// the same file there, which it would not for a pipe or for /dev/stdin.
func ReadPolicy(path string) (text, absolute string, err error) {
	err = withFile(path, func(f *os.File) error {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		if info.IsDir() {
			return fmt.Errorf("%s is a folder; name a ClassAd file", path)
		}
		if text, err = policy.Read(f); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if info.Mode().IsRegular() {
			absolute = pathTo(path, info)
		}
		return nil
	})
	return text, absolute, err
}

// pathTo returns an absolute path that means the file to any process, or nothing. Links in it stay, so that pointing one
// elsewhere counts as an edit.
func pathTo(path string, file os.FileInfo) string {
	absolute, err := filepath.Abs(path)
	if err != nil || absolute == "/dev/stdin" || strings.HasPrefix(absolute, "/dev/fd/") || strings.HasPrefix(absolute, "/proc/") {
		return ""
	}
	// Abs resolves ".." by its spelling, which is wrong after a link.
	if found, err := os.Stat(absolute); err != nil || !os.SameFile(found, file) {
		return ""
	}
	return absolute
}

// Site returns a site of the grid as expressions see it, by its last report.
func (c *Client) Site(ctx context.Context, name string) (*policy.Site, error) {
	peers, err := c.Peers(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(peers, func(p api.Peer) bool { return strings.EqualFold(p.Name, name) })
	if i < 0 {
		return nil, &InputError{fmt.Errorf("there is no site %.60q; 'souk peers' lists them", name)}
	}
	p := peers[i]
	if p.ReportAge == nil && !p.Self {
		return nil, fmt.Errorf("%s has sent no report yet; 'souk peers' shows whether it is alive", name)
	}
	return &policy.Site{Name: p.Name, Owner: p.Owner, Availability: p.Availability, Price: p.Price, Load: availability.Load{
		LRM: p.LRM, CPUs: p.CPUs, FreeCPUs: p.FreeCPUs, GPUs: p.GPUs, Queued: p.Queued,
		Traits: availability.Traits{Nodes: p.Nodes, NodeCPUs: p.NodeCPUs, NodeMemMB: p.NodeMemMB, Attributes: p.Attributes},
	}}, nil
}

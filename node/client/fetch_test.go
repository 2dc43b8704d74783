package client_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
	"github.com/souk/souk/test/expect"
)

func made(t *testing.T, node *fakenode.Node, files map[string]string) blob.Ref {
	var archive bytes.Buffer
	expect.Must(t, pack.WriteTree(&archive, tree(t, files)))
	return node.Store(archive.Bytes())
}

// listing shows the files under the working folder, and its empty folders.
func listing(t *testing.T) string {
	var found []string
	expect.Must(t, fs.WalkDir(os.DirFS("."), ".", func(path string, d fs.DirEntry, err error) error {
		if text, readErr := os.ReadFile(path); readErr == nil {
			found = append(found, path+"="+string(text))
		} else if entries, _ := os.ReadDir(path); d.IsDir() && path != "." && len(entries) == 0 {
			found = append(found, path+"/")
		}
		return err
	}))
	return strings.Join(found, " ")
}

func TestWhereFilesComeBack(t *testing.T) {
	for _, tc := range []struct {
		name, id, jobInto, into string
		array                   bool
		want                    string
		marked                  int
	}{
		{name: "single", id: "last", want: "souk-lyon-42/d/é=1", marked: 1},
		{name: "array", id: "last", array: true, want: "souk-lyon-42/5/d/é=1 souk-lyon-42/9/core=2", marked: 1},
		{name: "one task", id: "last.9", array: true, want: "souk-lyon-42/9/core=2"},
		{name: "the job's folder", id: "42", jobInto: "a/b", want: "a/b/d/é=1", marked: 1},
		{name: "the caller's folder", id: "42", jobInto: "a/b", into: ".", want: "d/é=1", marked: 1},
		{name: "nothing", id: "last.7", array: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			node, c := start(t)
			node.Do(func() {
				node.Status.Array, node.Status.Into, node.Status.Unfetched = tc.array, tc.jobInto, true
				node.Tasks = []api.Task{{Index: 5, State: api.Done, Made: made(t, node, map[string]string{"d/é": "1"})}}
				if tc.array {
					node.Tasks = append(node.Tasks, api.Task{Index: 7, State: api.Done, Made: made(t, node, nil)},
						api.Task{Index: 9, State: api.Failed, Made: made(t, node, map[string]string{"core": "2"})})
				}
			})
			t.Chdir(t.TempDir())
			for range 2 {
				got, err := c.Fetch(t.Context(), tc.id, tc.into)
				expect.Must(t, err)
				if files := listing(t); files != tc.want || got.Files != strings.Count(tc.want, "=") || len(got.Notes) > 0 {
					t.Errorf("got %q and %+v, want %q", files, got, tc.want)
				}
			}
			if n := calls(node, "/fetched"); n != tc.marked {
				t.Errorf("the node was told %d times, want %d", n, tc.marked)
			}
		})
	}
}

func TestFetchOverwritesNothing(t *testing.T) {
	node, c := start(t)
	node.Do(func() {
		node.Tasks = []api.Task{{State: api.Done, Made: made(t, node, map[string]string{"out": "new"})}}
	})
	t.Chdir(tree(t, map[string]string{"out": "mine"}))
	got, err := c.Fetch(t.Context(), "last", ".")
	expect.Must(t, err)
	if files := listing(t); files != "out=mine out.souk-1=new" || !strings.Contains(fmt.Sprint(got.Notes), "out.souk-1") {
		t.Errorf("got %q and notes %q", files, got.Notes)
	}
}

func TestALinkThatIsLeftOutIsNotCounted(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, target := range map[string]string{"in": "x", "out": "../../x"} {
		expect.Must(t, w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}))
	}
	expect.Must(t, w.Close())
	node, c := start(t)
	node.Do(func() { node.Tasks = []api.Task{{State: api.Done, Made: node.Store(archive.Bytes())}} })
	if got, err := c.Fetch(t.Context(), "last", t.TempDir()); err != nil || got.Files != 1 || len(got.Notes) != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestADamagedArchiveIsNotUnpacked(t *testing.T) {
	node, c := start(t)
	node.Do(func() {
		ref := made(t, node, map[string]string{"out": strings.Repeat("a", 100_000)})
		node.Files[ref.Sum][50_000] = 'b'
		node.Tasks, node.Status.Unfetched = []api.Task{{State: api.Done, Made: ref}}, true
	})
	t.Chdir(t.TempDir())
	_, err := c.Fetch(t.Context(), "last", "")
	if err == nil || !strings.Contains(err.Error(), "damaged") || listing(t) != "" || calls(node, "/fetched") > 0 {
		t.Errorf("got %v and files %.40q", err, listing(t))
	}
}

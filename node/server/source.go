package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/workflow"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/store/blob"
)

// attachedDir is the working folder of a Source. It is on no disk, and holds the attached files alone.
const attachedDir = "/(attached)"

func (*Server) options(*http.Request) (out []api.Option, _ error) {
	for _, o := range job.Options() {
		out = append(out, api.Option{Name: o.Name, Arg: o.Arg, Help: o.Help})
	}
	return out, nil
}

// readSource does for a browser what the command line does for itself. It sees none of the node's files and variables.
func (s *Server) readSource(r *http.Request) (out api.Reading, err error) {
	source, err := body[api.Source](r)
	if err != nil {
		return out, err
	}
	files, refs := attached{blobs: s.Blobs, refs: map[string]blob.Ref{}}, []blob.Ref{}
	for _, f := range source.Files {
		ref := blob.Ref{Size: f.Size, Sum: f.Sum}
		if f.Size == 0 {
			ref = blob.Ref{}
		} else if err := ref.Check(); err != nil {
			return out, badRequest("the file %.80q: %w", f.Name, err)
		}
		files.refs[path.Join(attachedDir, f.Name)], refs = ref, append(refs, ref)
	}
	if err := s.checkFiles(r, blob.Files(refs...)); err != nil {
		return out, err
	}
	draft, err := client.Read(files.source(source))
	if err == nil {
		out.Spec, err = files.fill(draft, func(text []byte) (blob.Ref, error) { return s.keep(r, text) })
	}
	if err == nil {
		out.Remarks, err = policy.Check(out.Spec.Wishes)
	}
	for _, ignored := range draft.Ignored {
		out.Remarks = append(out.Remarks, "no effect: "+ignored)
	}
	return out, blame(http.StatusBadRequest, err)
}

// keep stores text as if the caller had uploaded it, unless it is short enough to stand in a spec of many steps.
func (s *Server) keep(r *http.Request, text []byte) (blob.Ref, error) {
	if len(text) <= 1<<10 {
		return blob.Inline(text), nil
	}
	ref, err := s.Blobs.Put(bytes.NewReader(text))
	if err == nil {
		s.sent.add(user(r), ref.Sum)
	}
	return ref, err
}

// attached is a Source's files, by their paths under attachedDir.
type attached struct {
	blobs *blob.Store
	refs  map[string]blob.Ref
}

func (a attached) source(from api.Source) job.Source {
	source := job.Source{
		ScriptPath: path.Base(cmp.Or(from.Name, "job")), Script: []byte(from.Text), Dir: attachedDir, Now: cmp.Or(from.Now, time.Now()),
		LookupEnv: func(string) (string, bool) { return "", false }, ReadFile: a.read,
		ReadDir: func(string) ([]fs.DirEntry, error) { return nil, errors.New("this needs the command line") },
		ReadPolicy: func(name string) (string, string, error) {
			data, err := a.read(name)
			if err != nil {
				return "", "", err
			}
			text, err := policy.Read(bytes.NewReader(data))
			return text, "", err
		},
	}
	flag := func(name, value string) {
		source.Flags = append(source.Flags, job.Setting{Name: name, Value: value, Where: "--" + name})
	}
	for _, o := range from.Options {
		flag(o.Name, o.Value)
	}
	if !workflow.Is(source.ScriptPath, source.Script) {
		for _, f := range from.Files {
			flag("send", f.Name)
		}
	}
	return source
}

func (a attached) find(dir, name string) (blob.Ref, error) {
	full := path.Clean(name)
	if !path.IsAbs(name) {
		full = path.Join(dir, name)
	}
	ref, found := a.refs[full]
	if !found {
		return ref, fmt.Errorf("%.200s is not among the attached files; attach it, or use the command line", strings.TrimPrefix(name, attachedDir+"/"))
	}
	return ref, nil
}

func (a attached) read(name string) ([]byte, error) {
	ref, err := a.find(attachedDir, name)
	if err != nil {
		return nil, err
	} else if ref.Size > workflow.MaxSize {
		return nil, fmt.Errorf("%.200s is over %d MiB; use the command line", name, workflow.MaxSize>>20)
	}
	content, err := a.blobs.Open(ref)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// fill gives a draft's steps their content.
func (a attached) fill(draft job.Draft, keep func([]byte) (blob.Ref, error)) (spec job.Spec, err error) {
	spec = draft.Spec
	if draft.Via != "" || strings.HasPrefix(spec.Into, attachedDir) {
		return spec, errors.New("--via, and --into with a relative path, need the command line")
	}
	for i, files := range draft.Steps {
		step := &spec.Steps[i]
		if strings.HasPrefix(step.Chdir, attachedDir) {
			return spec, errors.New("the job would run in the folder that it is submitted from, and a browser has none; give --chdir with a whole path, or --sites, or attach a file")
		}
		if step.Script != nil {
			step.Script = new(*step.Script)
			if step.Script.Body, err = keep(files.Script); err != nil {
				return spec, err
			}
		}
		if step.Lines, err = keep(files.Lines); err != nil {
			return spec, err
		}
		landed := map[string]bool{}
		for _, p := range files.Send {
			ref, err := a.find(p.Dir, p.Name)
			if err != nil {
				return spec, fmt.Errorf("%s: %w", p.Where, err)
			}
			if !landed[p.Lands()] {
				// A browser does not tell whether a file is a program.
				landed[p.Lands()], step.Inputs = true, append(step.Inputs, job.Input{Path: p.Lands(), Mode: 0o755, Content: ref})
			}
		}
	}
	return spec, spec.Check()
}

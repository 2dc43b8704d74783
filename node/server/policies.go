package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/config"
)

// policyChecks has the home's ClassAd files by name. Each returns its remarks on a text.
var policyChecks = map[string]func(text string) ([]string, error){
	"policy.ad": func(text string) ([]string, error) {
		p, err := policy.Parse(text)
		if err != nil {
			return nil, err
		}
		return p.Remarks, nil
	},
	"rules.ad": func(text string) ([]string, error) {
		r, err := policy.ParseRules(text)
		if r == nil {
			return nil, err
		}
		return r.Remarks, nil
	},
}

func judged(path, text string) api.PolicyFile {
	remarks, err := policyChecks[filepath.Base(path)](text)
	file := api.PolicyFile{Path: path, Text: text, Remarks: append([]string{}, remarks...)}
	if err != nil {
		file.Fault = err.Error()
	}
	return file
}

func (s *Server) policyFile(r *http.Request) (api.PolicyFile, error) {
	name := r.PathValue("name")
	if policyChecks[name] == nil {
		return api.PolicyFile{}, blame(http.StatusNotFound, fmt.Errorf("there is no file %.60q; there are policy.ad and rules.ad", name))
	}
	path := filepath.Join(s.Home, name)
	text, _, err := client.ReadPolicy(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return api.PolicyFile{}, blame(http.StatusConflict, err)
	}
	return judged(path, text), nil
}

// savePolicy only writes the file. The node takes it up as it would any other edit.
func (s *Server) savePolicy(r *http.Request) (api.PolicyFile, error) {
	edit, err := body[api.PolicyEdit](r)
	if err != nil {
		return api.PolicyFile{}, err
	}
	text, err := policy.Read(strings.NewReader(edit.Text))
	if err != nil {
		return api.PolicyFile{}, blame(http.StatusBadRequest, err)
	}
	old, err := s.policyFile(r)
	if err != nil {
		return old, err
	}
	file := judged(old.Path, text)
	switch {
	case file.Fault != "":
		return file, badRequest("%s", file.Fault)
	case old.Text != edit.Was:
		return file, blame(http.StatusConflict, fmt.Errorf("%s has been edited since you read it; copy your changes, and read it again", old.Path))
	}
	return file, config.Replace(file.Path, []byte(text))
}

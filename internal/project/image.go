package project

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// image is what a stage of a Dockerfile gives a container, besides the executable.
type image struct {
	entrypoint, cmd []string
	env             []corev1.EnvVar
	// files leads paths in the image to the repository's files that are copied there.
	files map[string]string
}

var (
	continuation = regexp.MustCompile(`\\[ \t]*\r?\n`)
	variable     = regexp.MustCompile(`(\w+)=("[^"]*"|\S*)`)
)

func isDockerfile(base string) bool {
	return strings.Contains(base, "Dockerfile") || strings.Contains(base, "Containerfile")
}

// addImages gives each program the first stage of a Dockerfile that starts it.
func addImages(ctx context.Context, r *repository, mains []*mainPackage) {
	for _, text := range r.texts(ctx, maxRecipeSize, isDockerfile) {
		for _, stage := range r.stagesOf(string(text)) {
			for _, m := range mains {
				if len(m.image.entrypoint) == 0 && len(stage.entrypoint) > 0 && m.names.Has(path.Base(stage.entrypoint[0])) {
					m.image = *stage
				}
			}
		}
	}
}

func (r *repository) stagesOf(dockerfile string) (stages []*image) {
	stage := &image{files: map[string]string{}}
	for line := range strings.Lines(continuation.ReplaceAllString(dockerfile, " ")) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		rest := strings.TrimSpace(line)[len(words[0]):]
		switch strings.ToUpper(words[0]) {
		case "FROM":
			stage = &image{files: map[string]string{}}
			stages = append(stages, stage)
		case "ENTRYPOINT":
			_ = json.Unmarshal([]byte(rest), &stage.entrypoint) // the form that needs a shell is passed over
		case "CMD":
			_ = json.Unmarshal([]byte(rest), &stage.cmd)
		case "ENV":
			if len(words) == 3 && !strings.Contains(words[1], "=") {
				rest = words[1] + "=" + words[2]
			}
			for _, match := range variable.FindAllStringSubmatch(rest, -1) {
				// A value that is made of the build's arguments is not known.
				if !strings.Contains(match[2], "$") {
					stage.env = append(stage.env, corev1.EnvVar{Name: match[1], Value: strings.Trim(match[2], `"`)})
				}
			}
		case "COPY", "ADD":
			if !strings.Contains(rest, "--from") {
				r.addCopies(stage, words[1:len(words)-1], words[len(words)-1])
			}
		}
	}
	return stages
}

func (r *repository) addCopies(stage *image, sources []string, destination string) {
	for _, source := range sources {
		info, err := os.Stat(r.path(source))
		if err != nil || !filepath.IsLocal(source) {
			continue
		}
		target := path.Clean(destination)
		if !info.IsDir() && strings.HasSuffix(destination, "/") {
			target = path.Join(target, path.Base(source))
		}
		if path.IsAbs(target) && target != "/" {
			stage.files[target] = r.path(source)
		}
	}
}

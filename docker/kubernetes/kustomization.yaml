# The reduction servers:
#   (umask 077; head -c 32 /dev/urandom | base64 > docker/kubernetes/token)
#   kubectl apply -k docker/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - servers.yaml

secretGenerator:
  - name: sumcast-token
    files:
      - token
    options:
      # Jobs name it too.
      disableNameSuffixHash: true

# `cargo xtask images server --push REPOSITORY` makes the image. Put its name in newName.
images:
  - name: sumcast-server
    newName: localhost/sumcast-server
    newTag: 0.2.0

apiVersion: v1
kind: Pod
metadata:
  namespace: "NAMESPACE"
spec:
  serviceAccountName: default
  automountServiceAccountToken: false
  containers:
    # This list replaces AWX's own. AWX overwrites the image and the arguments.
    - name: worker
      image: quay.io/ansible/awx-ee:latest
      args: [ansible-runner, worker, --private-data-dir=/runner]
      resources:
        requests: {cpu: 250m, memory: 100Mi}
      env:
        # Outranks the ANSIBLE_HOST_KEY_CHECKING=False that AWX gives every job.
        - {name: ANSIBLE_SSH_HOST_KEY_CHECKING, value: "True"}
      volumeMounts:
        - {name: pvelink, mountPath: FOLDER, readOnly: true}
        # Here it serves both hops, and needs no home.
        - {name: pvelink, mountPath: /etc/ssh/ssh_config.d/10-pvelink.conf, subPath: ssh_config, readOnly: true}
  volumes:
    - name: pvelink
      secret:
        secretName: "SECRET"
        # 0440: the files are root's, and a job is user 1000 in group 0.
        defaultMode: 288

//! The credential type, from which AWX writes a key, an SSH config and a `known_hosts` into a job.

use serde_json::{Value, json};

use super::{JUMP_ALIAS, KEY_FILE_ONLY, ssh_config};

/// AWX cannot change the inputs of a type that is in use, so changing them needs a new name.
pub const TYPE_NAME: &str = "pvelink SSH jump host v1";

pub fn credential_type() -> Value {
    let field = |id: &str, label: &str, more: Value| {
        let mut field = more;
        (field["id"], field["label"], field["type"]) = (id.into(), label.into(), "string".into());
        field
    };
    let fields = [
        field("jump_host", "Jump host address", json!({})),
        field("jump_port", "Jump host port", json!({"help_text": "22 if empty."})),
        field("jump_user", "Jump host user", json!({})),
        // The format makes AWX end the key with the line end that ssh insists on.
        field(
            "jump_key",
            "Jump host private key",
            json!({"format": "ssh_private_key", "secret": true, "multiline": true,
                   "help_text": "Must have no passphrase."}),
        ),
        field(
            "known_hosts",
            "Known hosts",
            json!({"multiline": true,
                   "help_text": "pvelink awx sync keeps its own lines here, and leaves yours alone."}),
        ),
        field(
            "targets",
            "Hosts behind the jump host",
            json!({"help_text": "ssh_config Host patterns, separated by spaces. Every host if empty."}),
        ),
    ];
    // In AWX, one injected file cannot reliably name another, so environment variables carry the
    // paths. `ProxyJump` would not pass them to the first hop, so this uses `ProxyCommand`.
    let proxy = format!(
        "ProxyCommand ssh -F \"$PVELINK_JUMP_CONFIG\" -i \"$PVELINK_JUMP_KEY\" \
         -o UserKnownHostsFile=\"$PVELINK_JUMP_KNOWN_HOSTS\" -W '[%h]:%p' {JUMP_ALIAS}"
    );
    let endpoint = ["{{ jump_host }}", "{{ jump_port | default('22') }}", "{{ jump_user }}"];
    let ssh_config = ssh_config(endpoint, KEY_FILE_ONLY, "{{ targets | default('*') }}", &proxy);
    json!({
        "name": TYPE_NAME,
        "description": "Reach hosts through an SSH jump host that has its own key; host keys are checked on both hops.",
        "kind": "cloud",
        "inputs": {
            "fields": fields,
            "required": ["jump_host", "jump_user", "jump_key", "known_hosts"],
        },
        "injectors": {
            // Jinja drops a template's last line end.
            "file": {
                "template.key": "{{ jump_key }}",
                "template.known_hosts": "{{ known_hosts }}\n\n",
                "template.ssh_config": ssh_config + "\n",
            },
            "env": {
                "PVELINK_JUMP_CONFIG": "{{ tower.filename.ssh_config }}",
                "PVELINK_JUMP_KEY": "{{ tower.filename.key }}",
                "PVELINK_JUMP_KNOWN_HOSTS": "{{ tower.filename.known_hosts }}",
            },
            "extra_vars": {
                "ansible_ssh_common_args": "-F {{ tower.filename.ssh_config }} -o UserKnownHostsFile={{ tower.filename.known_hosts }}",
                // AWX turns the check off in the environment, which beats any SSH config.
                "ansible_ssh_host_key_checking": "true",
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_injected_file_names_another_and_no_variable_is_the_command_lines() {
        let injectors = &credential_type()["injectors"];
        assert!(!injectors["file"].to_string().contains("tower."));
        let names: Vec<_> = injectors["env"].as_object().unwrap().keys().collect();
        assert_eq!(names, ["PVELINK_JUMP_CONFIG", "PVELINK_JUMP_KEY", "PVELINK_JUMP_KNOWN_HOSTS"]);
    }
}

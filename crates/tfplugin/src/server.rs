//! The plugin's process: the handshake, the socket, signals and shutdown.

use std::error::Error;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};
use tokio_rustls::TlsAcceptor;

use crate::{Plugin, Stop, grpc, tls};

/// Not a secret: it only tells a plugin that Terraform, and not a person, has started it.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const ORPHAN_CHECK: Duration = Duration::from_millis(100);
/// Wide enough that no request has to wait for a window update.
const WINDOW: u32 = 4 << 20;

pub fn was_started_as_plugin() -> bool {
    std::env::var("TF_PLUGIN_MAGIC_COOKIE").is_ok_and(|cookie| cookie == COOKIE)
}

impl Plugin {
    /// Answers Terraform until it asks for a shutdown, or its process ends.
    pub async fn serve(self) -> io::Result<()> {
        // Terraform hides stderr, but shows the first line of stdout if that is not a handshake.
        let (acceptor, _folder, listener, handshake) =
            prepare().inspect_err(|error| drop(writeln!(io::stdout(), "{error}")))?;
        // Ctrl-C reaches us too. Exiting on it would lose what has been created and not yet
        // returned, so we wait for Terraform's StopProvider.
        let _ignored = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let parent = parent_id();

        writeln!(io::stdout(), "{handshake}")?;

        let (plugin, shutdown) = (Rc::new(self), Stop::default());
        let serving = async {
            let mut check = tokio::time::interval(ORPHAN_CHECK);
            loop {
                tokio::select! {
                    accepted = listener.accept() => {
                        let connection = serve_connection(accepted?.0, acceptor.clone(), plugin.clone(), shutdown.clone());
                        spawn_local(async {
                            connection.await.inspect_err(|error| tracing::debug!("connection: {error}"))
                        });
                    }
                    _ = terminate.recv() => plugin.stop.request(),
                    // Terraform has died. Nobody would store our results, and we would race the next run.
                    _ = check.tick() => if parent_id() != parent { return Ok(()) },
                    () = shutdown.requested() => return Ok(()),
                }
            }
        };
        LocalSet::new().run_until(serving).await
    }
}

/// Does all that can fail before the handshake, and returns the handshake line last.
fn prepare() -> io::Result<(TlsAcceptor, TempDir, UnixListener, String)> {
    let client = std::env::var("PLUGIN_CLIENT_CERT").map_err(|_| {
        io::Error::other("the caller gave no certificate; unset TF_DISABLE_PLUGIN_TLS")
    })?;
    let (acceptor, certificate) = tls::acceptor(&client)
        .map_err(|error| io::Error::other(format!("cannot set up TLS: {error}")))?;
    // A socket's path has room for about 100 bytes, and TMPDIR may be longer.
    let (folder, listener) =
        listen(&std::env::temp_dir()).or_else(|_| listen(Path::new("/tmp"))).map_err(|error| {
            io::Error::other(format!("cannot make a socket in /tmp: {error}; set TMPDIR"))
        })?;
    let (socket, certificate) = (folder.path().join("s"), STANDARD_NO_PAD.encode(certificate));
    let handshake = format!("1|6|unix|{}|grpc|{certificate}", socket.display());
    Ok((acceptor, folder, listener, handshake))
}

fn listen(within: &Path) -> io::Result<(TempDir, UnixListener)> {
    let mut folder = tempfile::Builder::new();
    let folder = folder.prefix("plugin").permissions(Permissions::from_mode(0o700));
    let folder = folder.tempdir_in(within)?;
    let listener = UnixListener::bind(folder.path().join("s"))?;
    Ok((folder, listener))
}

async fn serve_connection(
    stream: UnixStream,
    acceptor: TlsAcceptor,
    plugin: Rc<Plugin>,
    shutdown: Stop,
) -> Result<(), Box<dyn Error>> {
    let mut settings = h2::server::Builder::new();
    settings.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
    let mut connection = settings.handshake(acceptor.accept(stream).await?).await?;
    while let Some(request) = connection.accept().await {
        let (request, sender) = request?;
        let (head, body) = request.into_parts();
        if let Some(method) = head.uri.path().strip_prefix("/tfplugin6.Provider/") {
            let (plugin, method) = (plugin.clone(), method.to_owned());
            spawn_local(async move {
                let request = grpc::receive(body).await?;
                grpc::send(sender, plugin.answer(&method, &request).await).ok()
            });
        } else if head.uri.path() == "/plugin.GRPCController/Shutdown" {
            // Terraform takes the closed connection as the answer.
            shutdown.request();
        } else {
            let _ = grpc::send(sender, None);
        }
    }
    Ok(())
}

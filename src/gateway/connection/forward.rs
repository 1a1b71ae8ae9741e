//! Writes requests to the broker, strictly in the client's order, and the gateway's own questions ahead of them.

use std::io;
use std::pin::pin;

use tokio::sync::mpsc;

use super::{Accepted, Action, Expected, Session};
use crate::gateway::access::Question;
use crate::gateway::protocol::Rope;
use crate::gateway::socket::{self, FrameWriter};
use crate::{Error, Result};

struct Forwarder<'a> {
    session: &'a Session,
    broker: &'a mut FrameWriter,
    questions: mpsc::Receiver<Question>,
    expected: mpsc::Sender<Expected>,
}

/// Returning drops the later requests, and so aborts their uploads.
pub(super) async fn run(
    session: &Session,
    broker: &mut FrameWriter,
    mut queue: mpsc::Receiver<Accepted>,
    questions: mpsc::Receiver<Question>,
    expected: mpsc::Sender<Expected>,
) -> Result<()> {
    let mut forwarder = Forwarder { session, broker, questions, expected };
    let mut has_dropped_one = false;
    while let Some(Accepted { action, is_fire_and_forget }) = forwarder.ask_until(queue.recv()).await? {
        if has_dropped_one && !is_fire_and_forget {
            continue;
        }
        // A client that has gone sends its request again elsewhere. To forward it late would duplicate or reorder.
        let unless_gone = async {
            tokio::select! {
                biased;
                action = action => Some(action),
                () = session.client_gone.cancelled(), if !is_fire_and_forget => None,
            }
        };
        match forwarder.ask_until(unless_gone).await? {
            Some(Action::Forward(request, expected)) => forwarder.send(&request, expected).await?,
            Some(Action::Answer(answer)) => forwarder.expect(Expected::Answered(answer)).await?,
            Some(Action::Fail(answer, error)) => {
                if let Some(answer) = answer {
                    forwarder.expect(Expected::Answered(answer)).await?;
                }
                return Err(error);
            }
            None => has_dropped_one = true,
        }
    }
    Ok(())
}

impl Forwarder<'_> {
    /// Awaits a future, and meanwhile forwards the questions that it may depend on.
    ///
    /// Only a request that needs a sign-in raises a question, so none interrupts a SASL exchange.
    async fn ask_until<T>(&mut self, future: impl Future<Output = T>) -> Result<T> {
        let mut future = pin!(future);
        loop {
            tokio::select! {
                biased;
                output = &mut future => return Ok(output),
                Some(Question { request, answer }) = self.questions.recv() => {
                    self.send(&request, Some(Expected::Question(answer))).await?;
                }
            }
        }
    }

    async fn send(&mut self, request: &Rope, expected: Option<Expected>) -> Result<()> {
        if let Some(expected) = expected {
            self.expect(expected).await?;
        }
        let memory = &self.session.gateway.memory;
        self.broker.write(request, &|| memory.for_request(request.len(), false).is_exhausted()).await
    }

    async fn expect(&mut self, expected: Expected) -> Result<()> {
        let queued = self.expected.send_timeout(expected, socket::LIMIT).await;
        queued.map_err(|_| Error::io("the broker has stopped answering", io::ErrorKind::TimedOut.into()))
    }
}

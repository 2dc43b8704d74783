// Package sbatch holds tests that give the same #SBATCH lines to a real Slurm and to package job, and compare what each
// made of them.
package sbatch
